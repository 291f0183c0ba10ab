//! Reads type definitions out of gofmt-formatted source, line by line.

use std::{collections::BTreeMap, fs, path::Path, sync::LazyLock};

use anyhow::{Context, Result};
use regex_lite::Regex;

pub(super) const META: &str = "apimachinery/pkg/apis/meta/v1";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TypeName {
    /// The import path, without the leading `k8s.io/`.
    pub(super) package: String,
    pub(super) name: String,
}

impl TypeName {
    pub(super) fn sibling(&self, name: &str) -> Self {
        Self { package: self.package.clone(), name: name.into() }
    }
}

pub(super) enum Definition {
    Alias(String),
    Struct(Vec<Field>),
}

pub(super) struct Field {
    pub(super) number: u32,
    pub(super) go_type: String,
    /// Empty for an inline struct.
    pub(super) json_name: String,
    pub(super) json_options: Vec<String>,
}

/// The type definitions of one Kubernetes release.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) definitions: BTreeMap<TypeName, Definition>,
    /// (package, local name) → imported package.
    imports: BTreeMap<(String, String), String>,
    /// Package → the API group of its kinds.
    pub(super) groups: BTreeMap<String, String>,
}

impl Field {
    /// The field with this struct tag, unless it lacks a JSON name or a protobuf number.
    pub(super) fn from_tag(go_type: String, tag: &str) -> Option<Self> {
        static JSON: LazyLock<Regex> = LazyLock::new(|| pattern(r#"json:"([^"]*)""#));
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"protobuf:"\w+,(\d+)"#));
        let json = JSON.captures(tag)?;
        let mut json = json[1].split(',').map(String::from);
        Some(Self {
            number: NUMBER.captures(tag)?[1].parse().ok()?,
            go_type,
            json_name: json.next()?,
            json_options: json.collect(),
        })
    }
}

impl Sources {
    /// Reads a folder that holds k8s.io/api and k8s.io/apimachinery as `api` and `apimachinery`.
    pub(super) fn read(dir: &Path) -> Result<Self> {
        let mut packages = vec![META.to_owned()];
        let api = dir.join("api");
        for group in fs::read_dir(&api).with_context(|| format!("cannot read {}", api.display()))? {
            for version in fs::read_dir(group?.path()).into_iter().flatten() {
                packages.push(version?.path().strip_prefix(dir)?.to_string_lossy().into());
            }
        }
        let mut sources = Self::default();
        for package in packages.iter().filter(|package| dir.join(package).join("types.go").is_file()) {
            for file in
                ["register.go", "types.go", "group_version.go"].map(|name| dir.join(package).join(name))
            {
                if file.is_file() {
                    sources.add_file(package, &fs::read_to_string(file)?);
                }
            }
        }
        Ok(sources)
    }

    pub(super) fn add_file(&mut self, package: &str, text: &str) {
        static IMPORT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"^(?:import |\t)(?:(\w+) )?"k8s\.io/(\S*?(\w+))""#));
        static GROUP: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^const GroupName = "(.*)""#));
        static TYPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^type (\w+) (?:= )?(\S+)"));
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if let Some(import) = IMPORT.captures(line) {
                let local = import.get(1).map_or(&import[3], |alias| alias.as_str());
                self.imports.insert((package.into(), local.into()), import[2].into());
            } else if let Some(group) = GROUP.captures(line) {
                self.groups.insert(package.into(), group[1].into());
            } else if let Some(found) = TYPE.captures(line) {
                let definition = match &found[2] {
                    "struct{}" => Definition::Struct(Vec::new()),
                    "struct" => Definition::Struct(
                        lines.by_ref().take_while(|&l| l != "}").filter_map(field).collect(),
                    ),
                    other => Definition::Alias(other.into()),
                };
                self.definitions
                    .insert(TypeName { package: package.into(), name: found[1].into() }, definition);
            }
        }
    }

    /// The type that `go_type` means inside the definition of `user`. It may be qualified with the name of an
    /// import, as in source code, or with a package's whole path.
    pub(super) fn resolve(&self, user: &TypeName, go_type: &str) -> Result<TypeName> {
        let Some((local, name)) = go_type.split_once('.') else { return Ok(user.sibling(go_type)) };
        if local.contains('/') {
            return Ok(TypeName { package: local.into(), name: name.into() });
        }
        let package = self.imports.get(&(user.package.clone(), local.into()));
        Ok(TypeName {
            package: package.with_context(|| format!("no import is called {local}"))?.clone(),
            name: name.into(),
        })
    }

    /// The type's name in the table, such as `apps/v1.Deployment`. For a kind, that is its apiVersion and its name.
    pub(super) fn message_name(&self, TypeName { package, name }: &TypeName) -> String {
        let version = package.rsplit('/').next().unwrap_or_default();
        match self.groups.get(package).map_or("meta.k8s.io", String::as_str) {
            "" => format!("{version}.{name}"),
            group => format!("{group}/{version}.{name}"),
        }
    }
}

fn field(line: &str) -> Option<Field> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(?:\w+\s+)?([^\s/]+)\s+`([^`]*)`"));
    let found = FIELD.captures(line)?;
    Field::from_tag(found[1].into(), &found[2])
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns in this file are valid")
}
