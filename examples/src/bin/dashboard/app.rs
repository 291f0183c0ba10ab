//! The state of the screen. A key press only changes the query, and the table keeps the rows up to date.

use futures::StreamExt;
use kubecache::{
    Cache, Object, ReadError, Store,
    graph::Graph,
    table::{Column, Follow, Page, Table},
};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::timeline::Timeline;

#[derive(PartialEq)]
pub(crate) enum Next {
    GoOn,
    Quit,
}

pub(crate) enum Screen {
    Table,
    Relations(Object),
    Timeline,
}

pub(crate) struct App {
    pub(crate) screen: Screen,
    pub(crate) graph: Graph,
    pub(crate) timeline: Timeline,
    pub(crate) stores: Vec<Store>,
    pub(crate) kind: usize,
    /// Dropping it, when another kind is picked, frees its rows.
    table: Table,
    pages: Follow,
    /// `None` until the first page has arrived.
    pub(crate) page: Option<Result<Page, ReadError>>,
    pub(crate) sort_column: Option<String>,
    pub(crate) is_descending: bool,
    pub(crate) is_wide: bool,
    pub(crate) search: String,
    pub(crate) is_typing: bool,
    /// `selected` is the highlighted row, and `offset` the first row on screen.
    pub(crate) selected: usize,
    pub(crate) offset: usize,
    /// The first visible line on the screens other than the table.
    pub(crate) scrolled: usize,
    height: usize,
}

impl App {
    pub(crate) fn new(cache: &Cache) -> Self {
        let stores: Vec<_> = cache.stores().iter().cloned().collect();
        let table = stores[0].table();
        let pages = table.rows().limit(0).follow();
        let (kind, page, sort_column, is_descending, is_wide, search, is_typing, offset, height) =
            Default::default();
        Self {
            screen: Screen::Table,
            graph: cache.relations().allow_gaps(),
            timeline: Timeline::new(cache),
            selected: 0,
            scrolled: 0,
            stores,
            kind,
            table,
            pages,
            page,
            sort_column,
            is_descending,
            is_wide,
            search,
            is_typing,
            offset,
            height,
        }
    }

    /// Follows just the rows that are on screen. A namespace that cannot be read is shown as a gap.
    fn ask(&mut self) {
        let query =
            self.table.rows().allow_gaps().search(&self.search).offset(self.offset).limit(self.height);
        self.pages = match &self.sort_column {
            Some(column) if self.is_descending => query.sort_by_desc(column),
            Some(column) => query.sort_by(column),
            None => query,
        }
        .follow();
    }

    /// Waits until there is something new to draw.
    pub(crate) async fn next_news(&mut self) {
        loop {
            tokio::select! {
                Some(page) = self.pages.next() => break self.page = Some(page),
                () = self.timeline.next_changes() => if matches!(self.screen, Screen::Timeline) { return },
            }
        }
        // Rows may have been deleted, leaving the selection or the window past the end.
        let before = self.offset;
        self.select(self.selected);
        if self.offset != before {
            self.ask();
        }
    }

    /// Selects a row, and scrolls just enough to show it.
    fn select(&mut self, row: usize) {
        let total = self.page.iter().flatten().map(Page::total).sum::<usize>();
        self.selected = row.min(total.saturating_sub(1));
        let last_offset = self.selected.min(total.saturating_sub(self.height));
        self.offset = self.offset.max((self.selected + 1).saturating_sub(self.height)).min(last_offset);
    }

    pub(crate) fn set_height(&mut self, height: usize) {
        if std::mem::replace(&mut self.height, height) != height {
            self.ask();
        }
    }

    pub(crate) fn press(&mut self, key: KeyEvent) -> Next {
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Next::Quit,
            code if !matches!(self.screen, Screen::Table) => return self.press_outside_table(code),
            KeyCode::Char(typed) if self.is_typing => self.search.push(typed),
            KeyCode::Backspace if self.is_typing => _ = self.search.pop(),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Enter => self.show_relations(),
            KeyCode::Char('t') => self.screen = Screen::Timeline,
            KeyCode::Esc => (self.is_typing, self.search) = Default::default(),
            KeyCode::Char('q') => return Next::Quit,
            KeyCode::Right | KeyCode::Tab => self.pick_kind(self.kind + 1),
            KeyCode::Left | KeyCode::BackTab => self.pick_kind(self.kind + self.stores.len() - 1),
            KeyCode::Char('s') => self.sort_by_next_column(),
            KeyCode::Char('r') => self.is_descending ^= true,
            KeyCode::Char('w') => self.is_wide ^= true,
            _ => {}
        }
        self.select(match key.code {
            KeyCode::Char('w' | 't') | KeyCode::Enter => self.selected,
            code => self.moved(self.selected, code).unwrap_or(0),
        });
        self.ask();
        Next::GoOn
    }

    pub(crate) fn is_shown(&self, column: &Column) -> bool {
        self.is_wide || !column.is_wide()
    }

    fn press_outside_table(&mut self, code: KeyCode) -> Next {
        match code {
            KeyCode::Char('q') => return Next::Quit,
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('t') => {
                (self.screen, self.scrolled) = (Screen::Table, 0)
            }
            code => self.scrolled = self.moved(self.scrolled, code).unwrap_or(self.scrolled),
        }
        Next::GoOn
    }

    /// The position after a movement key, or `None` for any other key.
    fn moved(&self, from: usize, code: KeyCode) -> Option<usize> {
        Some(match code {
            KeyCode::Down => from.saturating_add(1),
            KeyCode::Up => from.saturating_sub(1),
            KeyCode::PageDown => from.saturating_add(self.height),
            KeyCode::PageUp => from.saturating_sub(self.height),
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX,
            _ => return None,
        })
    }

    fn show_relations(&mut self) {
        if let Some(row) = self.page.iter().flatten().find_map(|page| page.get(self.selected - self.offset)) {
            self.screen = Screen::Relations(row.object().clone());
        }
    }

    fn pick_kind(&mut self, position: usize) {
        self.kind = position % self.stores.len();
        self.table = self.stores[self.kind].table();
        (self.page, self.sort_column, self.is_descending) = Default::default();
    }

    /// Sorts by the next visible column. After the last one, it returns to sorting by namespace and name.
    fn sort_by_next_column(&mut self) {
        let Some(columns) = self.table.columns() else { return };
        let next = self
            .sort_column
            .as_ref()
            .and_then(|name| columns.position(name))
            .map_or(0, |position| position + 1);
        self.sort_column =
            columns[next..].iter().find(|column| self.is_shown(column)).map(|column| column.name().into());
    }
}
