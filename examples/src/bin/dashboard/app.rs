//! What is on screen. Each key changes the query, and the table does the rest.

use futures::StreamExt;
use kubecache::{
    Cache, ReadError, Store,
    table::{Column, Follow, Page, Table},
};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(PartialEq)]
pub(crate) enum Next {
    GoOn,
    Quit,
}

pub(crate) struct App {
    pub(crate) stores: Vec<Store>,
    pub(crate) kind: usize,
    /// Dropping it, when another kind is picked, frees its rows.
    table: Table,
    pages: Follow,
    /// `None` until the first has come.
    pub(crate) page: Option<Result<Page, ReadError>>,
    pub(crate) sort_column: Option<String>,
    pub(crate) is_descending: bool,
    pub(crate) is_wide: bool,
    pub(crate) search: String,
    pub(crate) is_typing: bool,
    pub(crate) offset: usize,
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

    pub(crate) async fn next_page(&mut self) {
        match self.pages.next().await {
            Some(page) => self.page = Some(page),
            None => std::future::pending().await,
        }
        // The rows below the window may have gone.
        if self.offset > self.last_offset() {
            self.offset = self.last_offset();
            self.ask();
        }
    }

    pub(crate) fn set_height(&mut self, height: usize) {
        if std::mem::replace(&mut self.height, height) != height {
            self.ask();
        }
    }

    pub(crate) fn press(&mut self, key: KeyEvent) -> Next {
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Next::Quit,
            KeyCode::Char(typed) if self.is_typing => self.search.push(typed),
            KeyCode::Backspace if self.is_typing => _ = self.search.pop(),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.search) = Default::default(),
            KeyCode::Char('q') => return Next::Quit,
            KeyCode::Right | KeyCode::Tab => self.pick_kind(self.kind + 1),
            KeyCode::Left | KeyCode::BackTab => self.pick_kind(self.kind + self.stores.len() - 1),
            KeyCode::Char('s') => self.sort_by_next_column(),
            KeyCode::Char('r') => self.is_descending ^= true,
            KeyCode::Char('w') => self.is_wide ^= true,
            _ => {}
        }
        let offset = match key.code {
            KeyCode::Down => self.offset + 1,
            KeyCode::Up => self.offset.saturating_sub(1),
            KeyCode::PageDown => self.offset + self.height,
            KeyCode::PageUp => self.offset.saturating_sub(self.height),
            KeyCode::End => usize::MAX,
            KeyCode::Char('w') | KeyCode::Enter => self.offset,
            _ => 0,
        };
        self.offset = offset.min(self.last_offset());
        self.ask();
        Next::GoOn
    }

    pub(crate) fn is_shown(&self, column: &Column) -> bool {
        self.is_wide || !column.is_wide()
    }

    fn last_offset(&self) -> usize {
        self.page.iter().flatten().map(Page::total).sum::<usize>().saturating_sub(self.height)
    }

    fn pick_kind(&mut self, position: usize) {
        self.kind = position % self.stores.len();
        self.table = self.stores[self.kind].table();
        (self.page, self.sort_column, self.is_descending) = Default::default();
    }

    /// After the last column comes the order of namespaces and names again.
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
