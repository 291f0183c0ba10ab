//! Tables, JSON and notes, in which text from a cluster stays text.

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

/// One line on stderr.
pub(crate) fn note(text: impl Display) {
    // With stderr gone, there is nobody to tell.
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Rows in aligned columns, the first being the header.
pub(crate) fn table(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    ColumnWidths::default().write(out, || rows.iter().cloned())
}

/// Aligns columns as kubectl does. They never get narrower, so that rows which are printed later fit those above.
#[derive(Default)]
pub(crate) struct ColumnWidths(Vec<usize>);

impl ColumnWidths {
    const NARROWEST: usize = 3;
    /// One huge cell must not pad every row.
    const WIDEST: usize = 1024;
    const GAP: usize = 3;

    /// It goes through the rows twice, so that their text need not be held.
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

/// Indented as kubectl does it.
pub(crate) fn pretty_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(
        Escaping(&mut *out),
        PrettyFormatter::with_indent(b"    "),
    ))?;
    writeln!(out)
}

/// Also with `<`, `>` and `&` escaped, as kubectl has them.
pub(crate) fn kubectl_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    pretty_json(&mut EscapingHtml(out), value)
}

/// In JSON, these characters too can only be inside strings.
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

/// Whether JSON and YAML let this character through, though a terminal acts on it.
pub(crate) fn needs_escape(c: char) -> bool {
    c >= '\x7f' && printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8()
}

/// Escapes those characters in JSON, where they can only be inside strings. serde writes whole characters.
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

/// `1.5 MiB`
pub(crate) fn size(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}
