//! Reads type definitions out of a compiled Go program.
//!
//! For reflection, Go keeps a descriptor of each type in the program, even in a stripped one. A struct's descriptor
//! has the type and the tag of every field, and client-go links all the types of k8s.io/api. The layout is that of
//! Go's `internal/abi/type.go`, for 64-bit little-endian ELF files from Go 1.19 on:
//!
//! | Offset | In any type | In a pointer or slice | In a map | In a struct |
//! |---|---|---|---|---|
//! | 20 | flags | | | |
//! | 23 | kind | | | |
//! | 40 | name | | | |
//! | 48 | | element | key | package of its private fields |
//! | 56 | | package, if it is named | element | fields: address, length and capacity |
//! | 80 | | | | package, if it is named |
//! | 96 | | | | the fields, if it is named: 24 bytes each |
//!
//! A type's name and package are 32-bit offsets from the start of all descriptors. The rest are addresses.

use std::{collections::BTreeMap, fs, ops::Range, path::Path};

use anyhow::{Context, Result, ensure};

use super::go::{Definition, Field, META, Sources, TypeName};

// Values of `reflect.Kind`.
const BOOL: u64 = 1;
const INT32: u64 = 5;
const INT64: u64 = 6;
const BYTE: u64 = 8;
const MAP: u64 = 21;
const POINTER: u64 = 22;
const SLICE: u64 = 23;
const STRING: u64 = 24;
const STRUCT: u64 = 25;

const TYPE_IS_NAMED: u64 = 4;
const NAME_HAS_TAG: u64 = 2;

/// The definitions of k8s.io/api and of apimachinery's metadata that the program at `path` holds.
pub(super) fn read(path: &Path) -> Result<Sources> {
    let file = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let sources = Program::load(&file).and_then(|program| program.sources()).unwrap_or_default();
    ensure!(
        sources.definitions.contains_key(&TypeName { package: META.into(), name: "ObjectMeta".into() }),
        "found no Kubernetes types in {}; it must be a 64-bit Linux program that was built with client-go",
        path.display()
    );
    Ok(sources)
}

/// The API group of the kinds in a folder of k8s.io/api. In source code a constant says this, which a program lacks.
fn group_of(folder: &str) -> String {
    match folder {
        "core" => String::new(),
        "apps" | "autoscaling" | "batch" | "extensions" | "policy" => folder.into(),
        "apiserverinternal" => "internal.apiserver.k8s.io".into(),
        "flowcontrol" => "flowcontrol.apiserver.k8s.io".into(),
        "rbac" => "rbac.authorization.k8s.io".into(),
        _ => format!("{folder}.k8s.io"),
    }
}

fn little_endian(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    Some(bytes.get(at..)?.get(..size)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// A program's memory as it would be after loading.
struct Program<'a> {
    /// The addresses of each segment, and its bytes.
    segments: Vec<(Range<u64>, &'a [u8])>,
    /// The addresses of the descriptors of named structs.
    structs: Vec<u64>,
    /// The address from which the offsets of names count.
    base: u64,
}

impl<'a> Program<'a> {
    fn load(file: &'a [u8]) -> Option<Self> {
        const LOADED: usize = 1;
        file.strip_prefix(b"\x7fELF\x02\x01")?;
        let number = |at, size| usize::try_from(little_endian(file, at, size)?).ok();
        let mut program = Self { segments: Vec::new(), structs: Vec::new(), base: 0 };
        for index in 0..number(56, 2)? {
            let header = number(32, 8)?.checked_add(index * number(54, 2)?)?;
            if number(header, 4)? == LOADED {
                let bytes = file.get(number(header + 8, 8)?..)?.get(..number(header + 32, 8)?)?;
                let start = little_endian(file, header + 16, 8)?;
                program.segments.push((start..start.checked_add(bytes.len() as u64)?, bytes));
            }
        }
        program.structs = program.find_structs();
        program.base = program.find_base()?;
        Some(program)
    }

    /// Nothing lists all descriptors, but that of a named struct is easy to recognize: it points to its own end.
    fn find_structs(&self) -> Vec<u64> {
        let mut found = Vec::new();
        for (addresses, bytes) in &self.segments {
            let first = addresses.start.next_multiple_of(8);
            let words =
                bytes.get((first - addresses.start) as usize..).unwrap_or_default().as_chunks::<8>().0;
            for (address, word) in (first..).step_by(8).zip(words) {
                if u64::from_le_bytes(*word) == address + 40
                    && let Some(descriptor) = address.checked_sub(56)
                    && self.kind(descriptor) == Some(STRUCT)
                    && self.is_named(descriptor)
                {
                    found.push(descriptor);
                }
            }
        }
        found
    }

    /// A struct with private fields gives its package both as an address and as an offset, so the difference is the
    /// base. The two packages differ for a few types, so the most frequent difference is taken.
    fn find_base(&self) -> Option<u64> {
        let mut counts = BTreeMap::<u64, usize>::new();
        for &descriptor in &self.structs {
            if let Some(base) = self.number(descriptor + 48, 8)?.checked_sub(self.number(descriptor + 80, 4)?)
            {
                *counts.entry(base).or_default() += 1;
            }
        }
        Some(counts.into_iter().max_by_key(|&(_, count)| count)?.0)
    }

    fn sources(&self) -> Option<Sources> {
        let mut sources = Sources::default();
        for &descriptor in &self.structs {
            let Some(name) = self.type_name(descriptor, 80) else { continue };
            match name.package.split('/').collect::<Vec<_>>()[..] {
                ["api", folder, _version] => {
                    drop(sources.groups.insert(name.package.clone(), group_of(folder)))
                }
                _ if name.package == META => {}
                _ => continue,
            }
            let mut fields = Vec::new();
            for index in 0..self.number(descriptor + 64, 8)? {
                let field = descriptor + 96 + 24 * index;
                let (_, tag) = self.name_and_tag(self.number(field, 8)?)?;
                // The table refuses a type that it cannot read, but only if a kind holds one.
                let go_type = self.spell(self.number(field + 8, 8)?).unwrap_or_else(|| "unsupported".into());
                fields.extend(Field::from_tag(go_type, tag));
            }
            sources.definitions.insert(name, Definition::Struct(fields));
        }
        Some(sources)
    }

    /// A type as Go source would write it, but with whole package paths and with most aliases resolved.
    fn spell(&self, descriptor: u64) -> Option<String> {
        let inner = |offset| self.spell(self.number(descriptor + offset, 8)?);
        let qualified = |name: TypeName| format!("{}.{}", name.package, name.name);
        Some(match self.kind(descriptor)? {
            BOOL => "bool".into(),
            INT32 => "int32".into(),
            INT64 => "int64".into(),
            BYTE => "byte".into(),
            STRING => "string".into(),
            POINTER => format!("*{}", inner(48)?),
            MAP => format!("map[{}]{}", inner(48)?, inner(56)?),
            // On the wire, a named slice such as `ExtraValue` is a message of its own, so its name matters.
            SLICE if self.is_named(descriptor) => qualified(self.type_name(descriptor, 56)?),
            SLICE => format!("[]{}", inner(48)?),
            STRUCT if self.is_named(descriptor) => qualified(self.type_name(descriptor, 80)?),
            _ => return None,
        })
    }

    /// The name of a type from k8s.io, whose descriptor has its package at the offset `package_at`.
    fn type_name(&self, descriptor: u64, package_at: u64) -> Option<TypeName> {
        let text = |offset| Some(self.name_and_tag(self.base + self.number(descriptor + offset, 4)?)?.0);
        // In older builds the path begins with that of a vendor folder.
        let package = text(package_at)?.rsplit("/vendor/").next()?.strip_prefix("k8s.io/")?;
        Some(TypeName { package: package.into(), name: text(40)?.rsplit('.').next()?.into() })
    }

    /// A name is a byte of flags, its text and perhaps a tag. Text and tag each begin with their length, as a varint.
    fn name_and_tag(&self, address: u64) -> Option<(&'a str, &'a str)> {
        let mut rest = self.bytes(address.checked_add(1)?)?;
        let mut text = || {
            let digits = rest.split_off(..=rest.iter().position(|&byte| byte < 0x80)?)?;
            let length = digits.iter().rfold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f));
            str::from_utf8(rest.split_off(..length)?).ok()
        };
        Some((text()?, if self.number(address, 1)? & NAME_HAS_TAG == 0 { "" } else { text()? }))
    }

    fn kind(&self, descriptor: u64) -> Option<u64> {
        // The upper three bits are flags for the runtime.
        Some(self.number(descriptor.checked_add(23)?, 1)? & 0x1f)
    }

    fn is_named(&self, descriptor: u64) -> bool {
        self.number(descriptor + 20, 1).is_some_and(|flags| flags & TYPE_IS_NAMED != 0)
    }

    fn number(&self, address: u64, size: usize) -> Option<u64> {
        little_endian(self.bytes(address)?, 0, size)
    }

    /// The bytes from `address` to the end of its segment.
    fn bytes(&self, address: u64) -> Option<&'a [u8]> {
        let (addresses, bytes) = self.segments.iter().find(|(addresses, _)| addresses.contains(&address))?;
        bytes.get((address - addresses.start) as usize..)
    }
}
