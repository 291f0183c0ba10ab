use std::borrow::Cow;

/// A Kubernetes quantity, such as `900Mi`, `250m` or `1e3`: its text, and the number that it stands for.
#[derive(Clone, Debug)]
pub struct ParsedQuantity<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) value: f64,
}

impl<'a> ParsedQuantity<'a> {
    /// Parses a quantity. `None` if the text is not one.
    pub fn parse(text: impl Into<Cow<'a, str>>) -> Option<Self> {
        let text = text.into();
        let suffix_start = text.find(char::is_alphabetic).unwrap_or(text.len());
        let (number, suffix) = text.split_at(suffix_start);
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix);
        let decimal =
            ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix);
        let value: f64 = match (binary, decimal) {
            (Some(position), _) => number.parse::<f64>().ok()? * 1024_f64.powi(position as i32 + 1),
            // Parse with an exponent. Multiplying would round, and make 100m differ from 0.1.
            (_, Some(position)) => format!("{number}e{}", 3 * position as i32 - 9).parse().ok()?,
            _ if suffix.starts_with(['e', 'E']) => text.parse().ok()?,
            _ => return None,
        };
        value.is_finite().then_some(Self { text, value })
    }

    /// Returns the quantity as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the value in base units, such as bytes or cores.
    pub fn value(&self) -> f64 {
        self.value
    }

    pub(super) fn into_owned(self) -> ParsedQuantity<'static> {
        ParsedQuantity { text: self.text.into_owned().into(), value: self.value }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_quantity_has_its_value() {
        let value = |text| ParsedQuantity::parse(text).map(|quantity| quantity.value());
        assert_eq!(
            ["100m", "1.5Ki", "2E", "2E3", "-3k", ".5"].map(value),
            [0.1, 1536.0, 2e18, 2000.0, -3000.0, 0.5].map(Some)
        );
        assert_eq!(["", "Mi", "1K", "1 Gi", "inf", "1e999", "1.2.3"].map(value), [None; 7]);
    }
}
