//! `get` as tables, and `--count-by`.

use std::{collections::BTreeMap, io::Write, time::SystemTime};

use kubecache::{Object, table::Cell};

use super::{
    Found, ObjectFormat,
    documents::qualified_kind,
    sheet::{CellSource, Header, Line, Sheet},
    sort,
};
use crate::{
    Failure,
    args::GetArgs,
    output::{self, ColumnWidths},
    session::Session,
};

pub(super) struct TablePrinter<'a> {
    args: &'a GetArgs,
    /// Whether names are printed as `pod/web-0`.
    shows_kind: bool,
    /// Under `--watch`, the table that later rows are added to.
    open_table: Option<OpenTable>,
}

struct OpenTable {
    source: CellSource,
    headers: Vec<Header>,
    widths: ColumnWidths,
}

impl<'a> TablePrinter<'a> {
    pub(super) fn new(args: &'a GetArgs, kinds: &[Found]) -> Self {
        // As in kubectl, a kind does not count if none of its named objects was found.
        let mut keys = kinds
            .iter()
            .filter(|found| found.names.is_empty() || !found.objects.is_empty())
            .map(|found| found.store.key());
        let shows_kind = keys.next().is_some_and(|first| keys.any(|key| key != first));
        Self { args, shows_kind, open_table: None }
    }

    pub(super) async fn print(
        &mut self,
        kinds: Vec<Found>,
        session: Option<&Session<'_>>,
    ) -> Result<(), Failure> {
        let mut tables = Vec::new();
        for found in kinds.iter().filter(|found| !found.objects.is_empty()) {
            let source = CellSource::of(found, session).await;
            let mut sheet = source.sheet(found, session).await?;
            if let Some(key) = &self.args.sort_by {
                sort::sheet(&mut sheet, key)?;
            }
            tables.push((found, source, sheet));
        }
        let mut out = output::stdout();
        if let Some(column) = &self.args.count_by {
            let rows = counts(tables.iter().map(|(_, _, sheet)| sheet), column)?;
            output::table(&mut out, &rows[usize::from(self.args.no_headers)..])?;
            return Ok(out.flush()?);
        }
        for (position, (found, source, sheet)) in tables.into_iter().enumerate() {
            if position > 0 && !self.args.no_headers {
                writeln!(out)?;
            }
            let mut widths = ColumnWidths::default();
            self.write(&mut out, found, &sheet, &mut widths, !self.args.no_headers)?;
            self.open_table = Some(OpenTable { source, headers: sheet.headers, widths });
        }
        Ok(out.flush()?)
    }

    /// Appends one object's row to the last table. If the row cannot be made, it warns and prints just the
    /// name, so that the watch continues.
    pub(super) async fn print_change(
        &mut self,
        one: Found,
        session: Option<&Session<'_>>,
    ) -> Result<(), Failure> {
        let Some(mut table) = self.open_table.take() else { return self.print(vec![one], session).await };
        let made = table.source.sheet(&one, session).await.inspect_err(Failure::warn).ok();
        let sheet = made.filter(|sheet| !sheet.lines.is_empty());
        let sheet = sheet.unwrap_or_else(|| Sheet::of_name_alone(table.headers.clone(), &one.objects[0]));
        let mut out = output::stdout();
        self.write(&mut out, &one, &sheet, &mut table.widths, false)?;
        self.open_table = Some(table);
        Ok(out.flush()?)
    }

    fn write(
        &self,
        out: &mut impl Write,
        found: &Found,
        sheet: &Sheet,
        widths: &mut ColumnWidths,
        has_header: bool,
    ) -> std::io::Result<()> {
        let shows_namespace =
            found.store.collection().resource().is_namespaced() && found.namespaces.len() != 1;
        let now = SystemTime::now();
        widths.write(out, || {
            let header = has_header.then(|| self.header(sheet, shows_namespace));
            header
                .into_iter()
                .chain(sheet.lines.iter().map(|line| self.row(sheet, line, shows_namespace, now)))
        })
    }

    fn is_shown(&self, is_wide: bool) -> bool {
        !is_wide || matches!(self.args.output, ObjectFormat::Wide)
    }

    fn header(&self, sheet: &Sheet, shows_namespace: bool) -> Vec<String> {
        let own = sheet
            .headers
            .iter()
            .filter(|header| self.is_shown(header.is_wide))
            .map(|header| header.name.as_str());
        let labels = self.args.label_columns.iter().filter_map(|key| key.rsplit('/').next());
        let names = shows_namespace.then_some("Namespace").into_iter().chain(own).chain(labels);
        names.chain(self.args.show_labels.then_some("Labels")).map(str::to_uppercase).collect()
    }

    fn row(&self, sheet: &Sheet, line: &Line, shows_namespace: bool, now: SystemTime) -> Vec<String> {
        let object = line.object();
        let mut row = Vec::with_capacity(sheet.headers.len() + 1);
        row.extend(shows_namespace.then(|| object.namespace().to_owned()));
        for (header, mut text) in sheet.headers.iter().zip(line.texts_at(now)) {
            if self.shows_kind && header.holds_names {
                text = format!("{}/{text}", qualified_kind(object));
            }
            if self.is_shown(header.is_wide) {
                row.push(first_line(text));
            }
        }
        row.extend(
            self.args.label_columns.iter().map(|key| object.labels().get(key).unwrap_or_default().to_owned()),
        );
        row.extend(self.args.show_labels.then(|| all_labels(object)));
        row
    }
}

fn first_line(mut text: String) -> String {
    if let Some(end) = text.find(['\n', '\r', '\x0c']) {
        text.replace_range(end.., "...");
    }
    text
}

fn all_labels(object: &Object) -> String {
    let mut labels: Vec<_> = object.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    labels.sort();
    if labels.is_empty() { "<none>".into() } else { labels.join(",") }
}

/// Builds the `--count-by` table: a header, and then each printed value with its count, most frequent first.
fn counts<'s>(sheets: impl Iterator<Item = &'s Sheet>, column: &str) -> Result<Vec<Vec<String>>, Failure> {
    let (mut by_text, now) = (BTreeMap::<String, (usize, Cell<'_>)>::new(), SystemTime::now());
    for sheet in sheets {
        for cell in sheet.column(column)? {
            let text = match &cell {
                Cell::Empty => "<none>".into(),
                Cell::Restarts { count, .. } => count.to_string(),
                other => first_line(other.text_at(now).into()),
            };
            by_text.entry(text).or_insert((0, cell)).0 += 1;
        }
    }
    let mut counts: Vec<_> = by_text.into_iter().collect();
    counts.sort_by(|(_, left), (_, right)| right.0.cmp(&left.0).then_with(|| left.1.cmp(&right.1)));
    let rows = counts.into_iter().map(|(text, (count, _))| vec![text, count.to_string()]);
    Ok([vec![column.to_uppercase(), "COUNT".into()]].into_iter().chain(rows).collect())
}
