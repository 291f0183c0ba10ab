//! The value of `get -o`.

use std::str::FromStr;

use super::{custom_columns::CustomColumns, template::Template};

#[derive(Clone, Debug)]
pub(crate) enum ObjectFormat {
    Table,
    Wide,
    Name,
    Json,
    Yaml,
    JsonPath(Template),
    CustomColumns(CustomColumns),
}

impl ObjectFormat {
    pub(super) fn is_table(&self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }
}

impl FromStr for ObjectFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, argument) =
            text.split_once('=').map_or((text, None), |(name, argument)| (name, Some(argument)));
        Ok(match (name.to_lowercase().as_str(), argument) {
            ("table" | "", None) => Self::Table,
            ("wide", None) => Self::Wide,
            ("name", None) => Self::Name,
            ("json", None) => Self::Json,
            ("yaml", None) => Self::Yaml,
            ("jsonpath", Some(template)) if !template.is_empty() => Self::JsonPath(template.parse()?),
            ("custom-columns", Some(columns)) => Self::CustomColumns(columns.parse()?),
            _ => return Err(
                "write table, wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=HEADER:PATH,..."
                    .into(),
            ),
        })
    }
}
