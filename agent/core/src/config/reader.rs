//! Reads the bytes of config files into a `Config`, or into everything that is wrong with them.

use std::collections::{BTreeMap, BTreeSet};

use toml::de::{DeTable, DeValue};

use super::keys::{self, KEYS, Key};
use super::problem::{ConfigErrors, PROBLEMS_MAX, Problem, echo, near_miss};
use super::value::Value;
use super::{ClusterName, Config, rules};

/// A real config is a thousandth of this.
pub const FILE_BYTES_MAX: usize = 1 << 20;

const REQUIRED: [(&str, &str); 2] = [("cluster", "prod"), ("bucket", "my-bucket")];

/// Takes each file's name and bytes. A later file overrides an earlier one key by key.
pub fn read(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Config, ConfigErrors> {
    let mut reader = Reader {
        names: files.iter().map(|(name, _)| name.as_ref()).collect(),
        config: Config::new(ClusterName::placeholder(), ""),
        places: BTreeMap::new(),
        doubtful: BTreeSet::new(),
        complete: true,
        faults: Vec::new(),
    };
    for (file, (_, bytes)) in files.iter().enumerate() {
        reader.file(file, bytes.as_ref());
    }
    if reader.complete {
        reader.check_whole();
    }
    reader.finish()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    file: usize,
    line: Option<usize>,
}

/// One file's text, which turns offsets into lines.
struct Source<'a> {
    file: usize,
    text: &'a str,
    line_starts: Vec<usize>,
    /// Lines that are not TOML. Whatever the parser made of them is not judged.
    broken: BTreeSet<Place>,
}

impl<'a> Source<'a> {
    fn new(file: usize, text: &'a str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
        Self { file, text, line_starts, broken: BTreeSet::new() }
    }

    fn place(&self, offset: usize) -> Place {
        Place { file: self.file, line: Some(self.line_starts.partition_point(|start| *start <= offset)) }
    }

    fn line(&self, place: Place) -> &'a str {
        let start = place.line.map_or(self.text.len(), |line| self.line_starts[line - 1]);
        self.text[start..].lines().next().unwrap_or_default().trim()
    }

    /// The key that a broken line sets, with the table above it.
    fn key_on(&self, place: Place) -> Option<String> {
        let key = leading_key(self.line(place))?;
        let mut above = (1..place.line?).rev().map(|line| self.line(Place { line: Some(line), ..place }));
        let table = above.find_map(|line| line.strip_prefix('[')?.split_once(']'));
        Some(table.map_or(key.to_owned(), |(table, _)| format!("{}.{key}", table.trim())))
    }
}

struct Reader<'a> {
    names: Vec<&'a str>,
    config: Config,
    /// Where each key was last set.
    places: BTreeMap<&'static str, Place>,
    /// Keys with a refused value or a misspelt name. A rule over them would only repeat that fault.
    doubtful: BTreeSet<&'static str>,
    /// Whether every line of every file has been understood.
    complete: bool,
    faults: Vec<(Place, Option<String>, String)>,
}

impl Reader<'_> {
    fn refuse(&mut self, place: Place, key: Option<&str>, message: impl Into<String>) {
        self.faults.push((place, key.map(echo), message.into()));
    }

    fn file(&mut self, file: usize, bytes: &[u8]) {
        let mut source = match decode(bytes) {
            Ok(text) => Source::new(file, text),
            Err((line, message)) => {
                self.complete = false;
                return self.refuse(Place { file, line }, None, message);
            }
        };
        let (document, errors) = DeTable::parse_recoverable(source.text);
        for error in errors {
            self.complete = false;
            let place = error.span().map_or(Place { file, line: None }, |span| source.place(span.start));
            if source.broken.len() <= PROBLEMS_MAX && source.broken.insert(place) {
                let message = syntax_message(error.message(), source.line(place));
                self.refuse(place, source.key_on(place).as_deref(), message);
            }
        }
        // After a broken header, its keys would all seem to be in the wrong table.
        if source.broken.len() <= PROBLEMS_MAX && !source.broken.iter().any(|at| source.line(*at).starts_with('[')) {
            self.table(&source, "", document.get_ref());
        }
    }

    fn table(&mut self, source: &Source, table: &str, entries: &DeTable) {
        if table == "volume" {
            keys::volume(&mut self.config);
        }
        let mut entries: Vec<_> = entries.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let place = source.place(name.span().start);
            let (first, last) = (source.place(value.span().start), source.place(value.span().end));
            let is_broken = source.broken.contains(&place) || source.broken.range(first..=last).next().is_some();
            if self.faults.len() > 2 * PROBLEMS_MAX {
                self.complete = false;
            } else if !is_broken {
                self.entry(source, place, table, name.get_ref(), value.get_ref());
            }
        }
    }

    fn entry(&mut self, source: &Source, place: Place, table: &str, name: &str, value: &DeValue) {
        if let Some(key) = KEYS.iter().find(|key| key.table() == table && key.name() == name) {
            self.places.insert(key.path, place);
            if let Err(message) = (key.set)(&mut self.config, Value(value)) {
                self.doubtful.insert(key.path);
                self.refuse(place, Some(key.path), message);
            }
        } else if table.is_empty() && keys::tables().any(|known| known == name) {
            match value.as_table() {
                Some(entries) => self.table(source, name, entries),
                None => self.refuse(place, Some(name), Value(value).mismatch(&format!("the table [{name}]"))),
            }
        } else {
            let message = match value {
                DeValue::Table(_) if table.is_empty() => self.unknown_table(name),
                _ => self.unknown_key(table, name),
            };
            let path = if table.is_empty() { name.to_owned() } else { format!("{table}.{name}") };
            self.refuse(place, Some(&path), message);
        }
    }

    fn unknown_table(&mut self, name: &str) -> String {
        let Some(meant) = near_miss(name, keys::tables()) else {
            return format!("unknown table; the tables are {}", keys::tables().collect::<Vec<_>>().join(", "));
        };
        self.doubtful.extend(KEYS.iter().filter(|key| key.table() == meant).map(|key| key.path));
        format!("unknown table; did you mean [{meant}]?")
    }

    fn unknown_key(&mut self, table: &str, name: &str) -> String {
        let here = || KEYS.iter().filter(|key| key.table() == table).map(Key::name);
        let anywhere = || KEYS.iter().map(Key::name);
        let by_path = || near_miss(name, KEYS.iter().map(|key| key.path)).and_then(|path| path.rsplit('.').next());
        let exact = anywhere().find(|known| *known == name);
        let meant = exact.or_else(|| near_miss(name, here())).or_else(|| near_miss(name, anywhere())).or_else(by_path);
        let Some(meant) = meant else {
            return format!("unknown key; {} you can set {}", position(table), here().collect::<Vec<_>>().join(", "));
        };
        let homes: Vec<_> = KEYS.iter().filter(|key| key.name() == meant).collect();
        self.doubtful.extend(homes.iter().map(|key| key.path));
        if homes.iter().any(|key| key.table() == table) {
            return format!("unknown key; did you mean `{meant}`?");
        }
        let homes: Vec<_> = homes.iter().map(|key| position(key.table())).collect();
        format!("unknown key; `{meant}` belongs {}", homes.join(" or "))
    }

    fn check_whole(&mut self) {
        let first_file = Place { file: 0, line: None };
        for (key, example) in REQUIRED {
            if !self.places.contains_key(key) && !self.doubtful.contains(key) {
                self.refuse(first_file, Some(key), format!("missing; add `{key} = \"{example}\"` {}", position("")));
            }
        }
        // A default must not spoil a config that has given its port to etcd.
        if !self.places.contains_key("metrics.port") {
            let taken = self.config.etcd.ports().map(|(_, port)| port);
            self.config.metrics.port.take_if(|port| taken.contains(port));
        }
        for conflict in rules::conflicts(&self.config, &self.places.keys().copied().collect()) {
            if !conflict.keys.iter().any(|key| self.doubtful.contains(key)) {
                let blamed = conflict.keys.iter().find_map(|key| self.places.get_key_value(key));
                let (key, place) = blamed.map_or((None, first_file), |(key, place)| (Some(*key), *place));
                self.refuse(place, key, conflict.message);
            }
        }
    }

    fn finish(mut self) -> Result<Config, ConfigErrors> {
        if self.faults.is_empty() {
            return Ok(self.config);
        }
        self.faults.sort_by_key(|(place, ..)| *place);
        let problems = self.faults.into_iter().map(|(place, key, message)| {
            let file = self.names.get(place.file).copied().unwrap_or("configuration").to_owned();
            Problem { file, line: place.line, key, message }
        });
        Err(ConfigErrors(problems.collect()))
    }
}

fn position(table: &str) -> String {
    if table.is_empty() { "before the first [table]".to_owned() } else { format!("under [{table}]") }
}

/// The text, or the line and the reason why the bytes are none.
fn decode(bytes: &[u8]) -> Result<&str, (Option<usize>, &'static str)> {
    match bytes {
        _ if bytes.len() > FILE_BYTES_MAX => Err((None, "is larger than 1 MiB, so it is not a config file")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] => {
            Err((None, "is encoded as UTF-16; save it as UTF-8"))
        }
        _ if bytes.contains(&0) => Err((None, "is a binary file, not TOML text")),
        _ => str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')).map_err(|error| {
            let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            (Some(line), "is not UTF-8; save the file as UTF-8")
        }),
    }
}

fn leading_key(line: &str) -> Option<&str> {
    let key = line.split_once('=')?.0.trim_end();
    let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    (is_bare && !key.is_empty()).then_some(key)
}

/// The parser's words, which quote nothing from the file, or plainer ones for the slips that people make most.
fn syntax_message(parser_says: &str, line: &str) -> String {
    let value = leading_key(line).and(line.split_once('=')).map_or("", |(_, value)| value.trim());
    let advice = if parser_says.starts_with("duplicate") {
        "it is set twice in this file; remove one"
    } else if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        "replace the curly quotes with straight ones"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "the line has a no-break space or another invisible character; type it again"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if line.contains('\r') {
        "lines must end with LF or CRLF, not with CR alone"
    } else if ["true", "false", "yes", "no", "on", "off"].iter().any(|word| word.eq_ignore_ascii_case(value)) {
        "write true or false, in lower case"
    } else if value.starts_with(|first: char| first.is_alphanumeric() || first == '/') {
        "put text, durations and sizes in quotes, and write numbers as plain digits"
    } else {
        parser_says
    };
    format!("not valid TOML: {advice}")
}
