use std::time::Duration;

use anyhow::Result;
use kubecache::{Cache, graph::Relations};
use kubecache_testkit::{FakeApi, Fault};
use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};
use serde_json::json;

use crate::{app::App, draw};

/// Presses `keys`, waits until nothing changes any more, and returns the lines between the kinds and the key
/// help.
async fn screen_after(app: &mut App, keys: impl IntoIterator<Item = KeyCode>) -> Result<Vec<String>> {
    let mut terminal = Terminal::new(TestBackend::new(120, 6))?;
    app.set_height(draw::rows_that_fit(6));
    for key in keys {
        app.press(key.into());
    }
    while tokio::time::timeout(Duration::from_secs(5), app.next_news()).await.is_ok() {}
    let frame = terminal.draw(|frame| draw::draw(frame, app))?;
    let lines = frame
        .buffer
        .content
        .chunks(120)
        .map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>());
    Ok(lines
        .skip(1)
        .take(4)
        .map(|line| line.split_whitespace().take(5).collect::<Vec<_>>().join(" "))
        .collect())
}

#[tokio::test(start_paused = true)]
async fn it_sorts_scrolls_searches_follows_and_tells_what_it_may_not_read() -> Result<()> {
    let api = FakeApi::new();
    let pod = |name: &str, restarts: u32| {
        let status =
            json!({"phase": "Running", "containerStatuses": [{"name": "a", "restartCount": restarts}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": name}, "spec": {"nodeName": "gone"}, "status": status})
    };
    api.load([pod("a", 9), pod("b", 10), pod("web", 1)])?;
    api.inject(Fault::deny().kind("services"));
    let cache = Cache::builder(api.client()).builtin_kinds().relations(Relations::builtin()).build()?;
    cache.start();
    let (app, typed) = (&mut App::new(&cache), |text: &'static str| text.chars().map(KeyCode::Char));

    screen_after(app, []).await?;
    assert_eq!(
        screen_after(app, typed("ssssr")).await?,
        [
            "1–2 of 3",
            "NAMESPACE NAME READY STATUS RESTARTS↓",
            "shop b 0/0 Running 10",
            "shop a 0/0 Running 9"
        ]
    );
    assert_eq!(screen_after(app, [KeyCode::End]).await?[3], "shop web 0/0 Running 1");
    api.load([pod("web", 11)])?;
    assert_eq!(screen_after(app, [KeyCode::Up, KeyCode::Up]).await?[2], "shop web 0/0 Running 11");
    assert_eq!(screen_after(app, typed("/WE")).await?[0], "1–1 of 1 with “WE”");
    let relations = screen_after(app, [KeyCode::Enter, KeyCode::Enter]).await?;
    assert_eq!(
        relations[..3],
        ["Relations of Pod shop/web", "→ node Node gone missing", "There may be more: cannot"]
    );
    let timeline = screen_after(app, [KeyCode::Esc, KeyCode::Char('t')]).await?;
    assert!(timeline[1].contains("s update Pod shop/web "), "{timeline:?}");
    assert!(
        screen_after(app, [KeyCode::Esc, KeyCode::Esc, KeyCode::Right]).await?[1]
            .starts_with("cannot read services")
    );
    Ok(())
}
