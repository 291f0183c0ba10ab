//! Prints tables, JSON and notes, escaping any terminal control characters in text from the cluster.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
};

use kubecache::diagnostics::printable;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

pub(crate) fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Prints one line on stderr.
pub(crate) fn note(text: impl Display) {
    // If stderr is closed, there is nowhere to report that.
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Rows in aligned columns, the first being the header.
pub(crate) fn table(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    ColumnWidths::default().write(out, || rows.iter().cloned())
}

/// Aligns columns as kubectl does. Widths only grow, so that rows printed later line up with those above.
#[derive(Default)]
pub(crate) struct ColumnWidths(Vec<usize>);

impl ColumnWidths {
    const NARROWEST: usize = 3;
    /// A limit on the padding, so that one huge cell does not widen every row.
    const WIDEST: usize = 1024;
    const GAP: usize = 3;

    /// Calls `rows` twice, to measure and then to print, so that their text need not be kept in memory.
    pub(crate) fn write<I: Iterator<Item = Vec<String>>>(
        &mut self,
        out: &mut impl Write,
        rows: impl Fn() -> I,
    ) -> io::Result<()> {
        for row in rows() {
            self.0.resize(self.0.len().max(row.len()), Self::NARROWEST);
            for (width, cell) in self.0.iter_mut().zip(row) {
                *width = printable(&cell).chars().count().min(Self::WIDEST).max(*width);
            }
        }
        for row in rows() {
            let Some((last, others)) = row.split_last() else { continue };
            for (cell, width) in others.iter().zip(&self.0) {
                let cell = printable(cell);
                out.write_all(cell.as_bytes())?;
                out.write_all(
                    &[b' '; Self::WIDEST + Self::GAP]
                        [..width.saturating_sub(cell.chars().count()) + Self::GAP],
                )?;
            }
            writeln!(out, "{}", printable(last))?;
        }
        Ok(())
    }
}

/// Writes JSON indented by four spaces, as kubectl does.
pub(crate) fn pretty_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(
        Escaping(&mut *out),
        PrettyFormatter::with_indent(b"    "),
    ))?;
    writeln!(out)
}

/// Like `pretty_json`, but also escapes `<`, `>` and `&`, as kubectl does.
pub(crate) fn kubectl_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    pretty_json(&mut EscapingHtml(out), value)
}

/// Escapes `<`, `>` and `&` in a JSON stream. No parsing is needed, since they can occur only inside strings.
struct EscapingHtml<W>(W);

impl<W: Write> Write for EscapingHtml<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|byte| b"<>&".contains(byte)) {
            match part {
                [plain @ .., special @ (b'<' | b'>' | b'&')] => {
                    self.0.write_all(plain)?;
                    write!(self.0, "\\u{special:04x}")?;
                }
                plain => self.0.write_all(plain)?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(Escaping(&mut *out), value)?;
    writeln!(out)
}

/// Whether a terminal acts on this character, but JSON and YAML serializers leave it unescaped.
pub(crate) fn needs_escape(c: char) -> bool {
    c >= '\x7f' && printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8()
}

/// Escapes the characters for which `needs_escape` holds in a JSON stream. This relies on their occurring
/// only inside strings, and on serde never splitting a character between writes.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|&byte| byte < 0x7f) {
            self.0.write_all(bytes)?;
        } else {
            for c in String::from_utf8_lossy(bytes).chars() {
                if needs_escape(c) {
                    write!(self.0, "\\u{:04x}", u32::from(c))?
                } else {
                    write!(self.0, "{c}")?
                }
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Formats a size like `1.5 MiB`.
pub(crate) fn size(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}
