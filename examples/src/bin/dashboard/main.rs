//! A live table of any built-in kind in the terminal, with each object's relations and a timeline of changes:
//! `dashboard [KUBECONFIG [NAMESPACE,...]]`.
//!
//! The namespaces are tried if the whole cluster is forbidden.

mod app;
mod details;
mod draw;
#[cfg(test)]
mod tests;
mod timeline;

use std::{io::IsTerminal, time::Duration};

use anyhow::{Result, ensure};
use app::{App, Next};
use kubecache::{Cache, Scope, graph::Relations};
use kubecache_examples::argument;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    ensure!(
        std::io::stdout().is_terminal(),
        "the dashboard needs a terminal; for a pipe, use `kubecache get`"
    );
    let is_an_option = argument(1).is_some_and(|first| first.starts_with('-'));
    ensure!(
        !is_an_option,
        "usage: dashboard [KUBECONFIG [NAMESPACE,...]]; with no kubeconfig it shows a demo"
    );
    let scope = Scope::widest_allowed(argument(2).iter().flat_map(|names| names.split(',')));
    let client = kubecache_examples::client(|_| Ok(())).await?;
    let relations = Relations::builtin();
    let builder = Cache::builder(client).builtin_kinds().related_kinds(&relations).relations(relations);
    let cache = builder.scope(scope).build()?;
    cache.start();
    let outcome = run(&mut ratatui::try_init()?, App::new(&cache)).await;
    ratatui::restore();
    outcome
}

async fn run(terminal: &mut DefaultTerminal, mut app: App) -> Result<()> {
    let (sender, mut events) = mpsc::unbounded_channel();
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    // Redraw every second, because ages advance even when no row changes.
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        app.set_height(draw::rows_that_fit(terminal.size()?.height));
        terminal.draw(|frame| draw::draw(frame, &mut app))?;
        tokio::select! {
            event = events.recv() => match event {
                None => return Ok(()),
                Some(Event::Key(key)) if key.is_press() && app.press(key) == Next::Quit => return Ok(()),
                Some(_) => {}
            },
            () = app.next_news() => {}
            _ = seconds.tick() => {}
        }
    }
}
