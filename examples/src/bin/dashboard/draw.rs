use kubecache::{diagnostics::printable, table::Page};
use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::Stylize,
    text::{Line, Span},
    widgets::{Paragraph, Row, Table, Wrap},
};

use crate::{
    app::{App, Screen},
    details,
};

const KEYS: &str = "←→ kind  ↑↓ row  ⏎ relations  t timeline  s sort  r reverse  / search  w wide  q quit";
const KEYS_OUTSIDE_TABLE: &str = "↑↓ scroll  esc back  q quit";
const SPACING: u16 = 2;
const WIDEST_COLUMN: usize = 60;

/// The height minus four lines: the kinds, the summary, the header and the key help.
pub(crate) fn rows_that_fit(height: u16) -> usize {
    height.saturating_sub(4).into()
}

pub(crate) fn draw(frame: &mut Frame<'_>, app: &mut App) {
    let [kinds, summary, body, keys] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(frame.area());
    frame.render_widget(kinds_line(app), kinds);
    let outside_table = match &app.screen {
        Screen::Table => None,
        Screen::Relations(object) => Some(details::relations(app, object)),
        Screen::Timeline => Some(details::timeline(app)),
    };
    if let Some((title, mut lines)) = outside_table {
        app.scrolled = app.scrolled.min(lines.len().saturating_sub(body.height.into()));
        frame.render_widget(title.bold(), summary);
        frame.render_widget(Paragraph::new(lines.split_off(app.scrolled)), body);
        return frame.render_widget(Line::from(KEYS_OUTSIDE_TABLE).dim(), keys);
    }
    let problem = |text: String| Paragraph::new(text).yellow().wrap(Wrap { trim: true });
    match &app.page {
        None => {}
        Some(Err(error)) => frame.render_widget(problem(error.to_string()), body),
        // Loading or forbidden must not look like an empty list.
        Some(Ok(page)) if page.columns().is_empty() => {
            frame.render_widget(problem(page.gaps().iter().map(|gap| format!("{gap}\n")).collect()), body);
        }
        Some(Ok(page)) => {
            frame.render_widget(summary_line(app, page), summary);
            frame.render_widget(table(app, page, body.width), body);
        }
    }
    let prompt = format!("/{}▏   enter keep   esc clear", printable(&app.search));
    frame.render_widget(if app.is_typing { Line::from(prompt) } else { Line::from(KEYS).dim() }, keys);
}

/// The list of kinds, scrolled so that the selected one has at most two before it.
fn kinds_line(app: &App) -> Line<'_> {
    let names = app.stores.iter().enumerate().skip(app.kind.saturating_sub(2)).map(|(position, store)| {
        let name = Span::from(format!(" {} ", store.key()));
        if position == app.kind { name.reversed() } else { name }
    });
    names.collect()
}

fn summary_line(app: &App, page: &Page) -> Line<'static> {
    let mut line = Line::from(match page.len() {
        0 => format!("{} rows", page.total()),
        shown => format!("{}–{} of {}", app.offset + 1, app.offset + shown, page.total()),
    });
    if !app.search.is_empty() {
        line.push_span(format!(" with “{}”", printable(&app.search)));
    }
    if !page.coverage().cluster_wide {
        line.push_span(format!(
            " in {}",
            Vec::from_iter(page.coverage().namespaces.iter().cloned()).join(", ")
        ));
    }
    if let Some(stale) = page.stale() {
        line.push_span(
            format!("   STALE {}", stale.cause().map(ToString::to_string).unwrap_or_default()).yellow(),
        );
    }
    if let Some(gap) = page.gaps().first() {
        line.push_span(format!("   {} missing: {gap}", page.gaps().len()).yellow());
    }
    line
}

fn table(app: &App, page: &Page, mut room: u16) -> Table<'static> {
    let has_namespaces = app.stores[app.kind].collection().resource().is_namespaced();
    let shown = |namespace: &str, texts: Vec<String>| -> Vec<String> {
        let cells = page.columns().iter().zip(&texts).filter(|(column, _)| app.is_shown(column));
        let texts =
            has_namespaces.then_some(namespace).into_iter().chain(cells.map(|(_, text)| text.as_str()));
        // Escape control characters, so that text from the cluster cannot control the terminal.
        texts.map(|text| printable(text).into_owned()).collect()
    };
    let title = |name: &str| match app.sort_column.as_deref() == Some(name) {
        true => format!("{}{}", name.to_uppercase(), if app.is_descending { '↓' } else { '↑' }),
        false => name.to_uppercase(),
    };
    let header = shown("NAMESPACE", page.columns().iter().map(|column| title(column.name())).collect());
    let rows: Vec<_> = page.iter().map(|row| shown(row.object().namespace(), row.texts())).collect();
    let width = |position: usize| {
        let widest = rows.iter().chain([&header]).map(|row| row[position].chars().count()).max();
        widest.unwrap_or_default().min(WIDEST_COLUMN) as u16
    };
    // On a narrow screen, drop the last columns so that the names are not cut off.
    let fitted = |width: u16| {
        let left = room;
        room = left.saturating_sub(width + SPACING);
        (left > 0).then_some(width.min(left))
    };
    let widths: Vec<_> = (0..header.len()).map(width).map_while(fitted).collect();
    let marked = |(position, row): (usize, Row<'static>)| {
        if app.offset + position == app.selected { row.reversed() } else { row }
    };
    Table::new(rows.into_iter().map(|row| cut_to(row, &widths)).enumerate().map(marked), widths.clone())
        .header(cut_to(header, &widths).bold())
        .column_spacing(SPACING)
}

/// Truncates cells with an ellipsis. Without it, a cut `100.64.0.12` would look like a different address.
fn cut_to(texts: Vec<String>, widths: &[u16]) -> Row<'static> {
    let cut = |(text, &width): (String, &u16)| match text.chars().count() > width.into() {
        true => text.chars().take(usize::from(width).saturating_sub(1)).chain(['…']).collect(),
        false => text,
    };
    Row::new(texts.into_iter().zip(widths).map(cut))
}
