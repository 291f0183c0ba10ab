//! Runs the released examples against the libraries as they are now.

use anyhow::Result;
use kubecache_tests::{Program, http_get};

#[test]
fn the_dashboard_serves_what_it_may_read_and_follows_changes() -> Result<()> {
    let mut dashboard = Program::start(env!("CARGO_BIN_EXE_released-dashboard"), ["demo"])?;
    let address = dashboard.line_with("http://")?.split("http://").last().unwrap_or_default().to_owned();
    assert!(http_get(&address, "/progress", "")?.1.contains(r#""phase":"complete""#));
    for (path, code) in [("/kinds/pods", 200), ("/kinds/secrets", 403), ("/kinds/nothing", 404)] {
        assert_eq!(http_get(&address, path, "")?.0, code, "{path}");
    }
    assert_eq!(http_get(&address, "/changes", r#""kind":"Pod""#)?.0, 200);
    Ok(())
}

#[test]
fn the_controller_reconciles() -> Result<()> {
    Program::start(env!("CARGO_BIN_EXE_released-controller"), ["demo"])?.line_with("report now says 3")?;
    Ok(())
}

#[test]
fn the_follower_falls_back_and_finds_new_pods() -> Result<()> {
    let mut follower = Program::start(env!("CARGO_BIN_EXE_released-follower"), ["demo"])?;
    follower.line_with("may not look in shop")?;
    follower.line_with("new pod default/")?;
    Ok(())
}

#[test]
fn the_renderer_writes_its_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("backends");
    let mut renderer =
        Program::start(env!("CARGO_BIN_EXE_released-renderer"), ["demo".as_ref(), file.as_os_str()])?;
    renderer.line_with("wrote")?;
    assert!(std::fs::read_to_string(file)?.contains("  server "));
    Ok(())
}
