//! A snapshot of every crate's public API, so that a change to it is always deliberate.
//!
//! It reads the source. The lint `unreachable_pub` makes sure that whatever is `pub` is public. What a crate
//! exports through its module `internal`, or marks `#[doc(hidden)]`, is outside the promise and left out.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use quote::ToTokens;
use syn::{Attribute, ImplItem, Item, TraitItem, UseTree, Visibility, parse_quote};
use xshell::Shell;

pub(crate) fn snapshot(sh: &Shell, update: bool) -> Result<()> {
    for name in crate::packaging::LIBRARIES {
        let mut items = Vec::new();
        for file in sources(sh, &Path::new("crates").join(name).join("src"))? {
            let found = syn::parse_file(&sh.read_file(&file)?)?.items;
            if file.ends_with("internal.rs") {
                items.push(parse_quote!(#[doc(hidden)] pub mod internal { #(#found)* }));
            } else {
                items.extend(found);
            }
        }
        let (now, file) = (describe(items), format!("xtask/api/{name}.txt"));
        if update {
            sh.write_file(&file, &now)?;
        }
        let before = sh.read_file(&file)?;
        let (before, now) = (BTreeSet::from_iter(before.lines()), BTreeSet::from_iter(now.lines()));
        let (gone, new) = (&before - &now, &now - &before);
        ensure!(
            gone.is_empty() && new.is_empty(),
            "the API of {name} has changed; if no program can break, run `cargo xtask api`\ngone: {gone:#?}\nnew: {new:#?}"
        );
    }
    Ok(())
}

fn sources(sh: &Shell, dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in sh.read_dir(dir)? {
        if path.is_dir() {
            files.extend(sources(sh, &path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| text(attribute) == "#[doc(hidden)]")
}

/// The names that a `use` brings in.
fn names_in(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => names_in(&path.tree),
        UseTree::Name(name) => vec![name.ident.to_string()],
        UseTree::Rename(rename) => vec![rename.ident.to_string()],
        UseTree::Group(group) => group.items.iter().flat_map(names_in).collect(),
        UseTree::Glob(_) => Vec::new(),
    }
}

/// The names that hidden modules export.
fn internal_names(items: &[Item]) -> BTreeSet<String> {
    let hidden = items.iter().filter_map(|item| match item {
        Item::Mod(module) if is_hidden(&module.attrs) => module.content.as_ref(),
        _ => None,
    });
    let exports = hidden.flat_map(|(_, items)| items).filter_map(|item| match item {
        Item::Use(export) if is_public(&export.vis) => Some(names_in(&export.tree)),
        _ => None,
    });
    exports.flatten().collect()
}

fn is_internal(item: &Item, internal: &BTreeSet<String>) -> bool {
    let name = match item {
        Item::Mod(module) => return is_hidden(&module.attrs),
        Item::Use(export) => return names_in(&export.tree).iter().all(|name| internal.contains(name)),
        Item::Struct(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Const(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return false,
    };
    internal.contains(&name.to_string())
}

fn keep_promises(attributes: &mut Vec<Attribute>) {
    attributes.retain(|attribute| {
        ["derive", "non_exhaustive", "cfg", "serde"].iter().any(|name| attribute.path().is_ident(name))
    });
}

/// Prints tokens with roughly the spacing that people use.
fn text(tokens: impl ToTokens) -> String {
    let tight = [
        (" :: ", "::"),
        (" < ", "<"),
        (" >", ">"),
        (" ,", ","),
        (" (", "("),
        ("& ", "&"),
        (" : ", ": "),
        (" ;", ";"),
        ("# [", "#["),
    ];
    let spaced =
        tight.iter().fold(tokens.to_token_stream().to_string(), |text, (from, to)| text.replace(from, to));
    spaced
        .replace("->", " -> ")
        .replace("(mut self", "(self")
        .replace(",)", ")")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// One sorted line for each item, method, variant and trait implementation.
fn describe(mut items: Vec<Item>) -> String {
    let internal = internal_names(&items);
    items.retain(|item| !is_internal(item, &internal));
    let private: BTreeSet<_> = items
        .iter()
        .filter_map(|item| match item {
            Item::Struct(item) => Some((&item.vis, &item.ident)),
            Item::Enum(item) => Some((&item.vis, &item.ident)),
            _ => None,
        })
        .filter(|(visibility, _)| !is_public(visibility))
        .map(|(_, name)| name.to_string())
        .chain(internal)
        .collect();
    let lines: BTreeSet<_> = items.into_iter().flat_map(|item| lines_of(item, &private)).collect();
    lines.into_iter().map(|line| line + "\n").collect()
}

fn lines_of(item: Item, private: &BTreeSet<String>) -> Vec<String> {
    match item {
        Item::Struct(mut item) if is_public(&item.vis) => {
            keep_promises(&mut item.attrs);
            let (public, hidden): (Vec<_>, Vec<_>) =
                item.fields.iter().partition(|field| is_public(&field.vis));
            let head = format!("struct {}{}", item.ident, text(&item.generics));
            let fields = public
                .into_iter()
                .map(|field| format!("{head}: pub {}: {}", text(&field.ident), text(&field.ty)));
            let attributes = item.attrs.iter().map(|attribute| format!("{head}: {}", text(attribute)));
            fields
                .chain(attributes)
                .chain((!hidden.is_empty()).then(|| format!("{head}: private fields")))
                .collect()
        }
        Item::Enum(mut item) if is_public(&item.vis) => {
            keep_promises(&mut item.attrs);
            for variant in &mut item.variants {
                keep_promises(&mut variant.attrs);
                variant.fields.iter_mut().for_each(|field| keep_promises(&mut field.attrs));
            }
            let parts = item.variants.iter().map(text).chain(item.attrs.iter().map(text));
            parts.map(|part| format!("enum {}{}: {part}", item.ident, text(&item.generics))).collect()
        }
        Item::Trait(item) if is_public(&item.vis) => {
            let methods = item.items.iter().filter_map(|member| match member {
                TraitItem::Fn(method) if !is_hidden(&method.attrs) => Some(format!(
                    "{}{}",
                    text(&method.sig),
                    if method.default.is_some() { " { .. }" } else { ";" }
                )),
                _ => None,
            });
            methods
                .chain([text(&item.supertraits)])
                .map(|part| format!("trait {}: {part}", item.ident))
                .collect()
        }
        Item::Impl(mut item) => {
            let own_type = text(&item.self_ty);
            if own_type
                .split(|c: char| !c.is_alphanumeric())
                .find(|word| word.starts_with(char::is_uppercase))
                .is_some_and(|name| private.contains(name))
            {
                return Vec::new();
            }
            let members = std::mem::take(&mut item.items);
            item.attrs.clear();
            let head = text(&item).replace(" { }", "");
            let members = members.into_iter().filter_map(|member| match member {
                ImplItem::Fn(method) if is_public(&method.vis) && !is_hidden(&method.attrs) => {
                    Some(text(method.sig))
                }
                ImplItem::Const(constant) if is_public(&constant.vis) => {
                    Some(format!("const {}: {}", constant.ident, text(constant.ty)))
                }
                ImplItem::Type(alias) => Some(text(alias)),
                _ => None,
            });
            members
                .map(|member| format!("{head}: {member}"))
                .chain(item.trait_.is_some().then(|| head.clone()))
                .collect()
        }
        Item::Fn(item) if is_public(&item.vis) && !is_hidden(&item.attrs) => vec![text(item.sig)],
        Item::Const(item) if is_public(&item.vis) && !is_hidden(&item.attrs) => {
            vec![format!("const {}: {}", item.ident, text(item.ty))]
        }
        Item::Type(item) if is_public(&item.vis) => vec![format!("type {} = {}", item.ident, text(item.ty))],
        Item::Use(mut item) if is_public(&item.vis) => {
            keep_promises(&mut item.attrs);
            item.vis = parse_quote!();
            vec![text(item)]
        }
        Item::Mod(item) if is_public(&item.vis) => {
            let inner = item
                .content
                .into_iter()
                .flat_map(|(_, items)| items)
                .flat_map(|item| lines_of(item, private));
            inner
                .chain([String::new()])
                .map(|line| format!("mod {} {line}", item.ident).trim_end().into())
                .collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn only_what_is_public_is_described() -> Result<()> {
    let file = syn::parse_file(
        "pub struct A { pub b: u8, c: u8 } struct D; impl Clone for D {} impl A { pub fn e(mut self) -> u8 { 0 } fn f() {}
        #[doc(hidden)] pub fn i() {} }
        pub struct G; impl Clone for G {} #[doc(hidden)] pub mod internal { pub use crate::G; pub fn h() {} }",
    )?;
    assert_eq!(
        describe(file.items),
        "impl A: fn e(self) -> u8\nstruct A: private fields\nstruct A: pub b: u8\n"
    );
    Ok(())
}
