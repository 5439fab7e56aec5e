//! The arrays that the user gave, and which argument each is for.

use std::fs::File;
use std::path::{Path, PathBuf};

use ropt::ir::{Diagnostic, Location, Severity};
use ropt::{Array, Description, Result, RunError, Shape};

/// One `--input`: a file, with `NAME=` before it or not.
#[derive(Clone)]
pub struct Input {
    name: Option<String>,
    pub path: PathBuf,
}

impl From<PathBuf> for Input {
    /// A file whose own name has `=` in it stays a file.
    fn from(path: PathBuf) -> Self {
        match path.to_str().and_then(|text| text.split_once('=')).filter(|_| !path.exists()) {
            Some((name, file)) => Self { name: Some(name.to_owned()), path: file.into() },
            None => Self { name: None, path },
        }
    }
}

/// How an array finds its argument.
enum Key {
    /// It takes the first that is left.
    InOrder,
    /// The user named the argument.
    Chosen(String),
    /// It has this name in a `.npz` file. If no argument does, it goes in order.
    Ordered(String),
    /// It has this name in a `.safetensors` file, which has no order.
    Unordered(String),
}

pub struct Entry {
    pub file: Location,
    key: Key,
    pub array: Array,
}

pub struct Given(Vec<Entry>);

fn read_file(path: &Path, prefix: Option<&String>) -> Result<Vec<(Key, Array)>, RunError> {
    let full = |name: String| prefix.map_or(name.clone(), |prefix| format!("{prefix}.{name}"));
    Ok(match path.extension().and_then(|extension| extension.to_str()) {
        Some("npz") => {
            // This is what `np.savez` calls the arrays that it is given no name for.
            let is_unnamed = |name: &str| name.strip_prefix("arr_").is_some_and(|rest| rest.parse::<usize>().is_ok());
            let key = |name: String| match prefix {
                Some(_) => Key::Chosen(full(name)),
                None if is_unnamed(&name) => Key::InOrder,
                None => Key::Ordered(name),
            };
            Array::named_from_npz(File::open(path)?)?.into_iter().map(|(name, array)| (key(name), array)).collect()
        }
        Some("safetensors") => {
            let arrays = Array::named_from_safetensors(&std::fs::read(path)?)?;
            arrays.into_iter().map(|(name, array)| (Key::Unordered(full(name)), array)).collect()
        }
        _ => vec![(prefix.cloned().map_or(Key::InOrder, Key::Chosen), Array::from_npy(&std::fs::read(path)?)?)],
    })
}

/// The parts of a name: `params['h'][0]` and `params.h.0` have the same.
fn words(name: &str) -> Vec<&str> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

/// The one argument that has this name; or else the same words; or else, as an item of a dictionary does, ends in them.
pub fn find_argument(description: &Description, key: &str) -> Option<usize> {
    let is_item = |name: &str| {
        // In HLO, `inputs['key']` has become `inputs__key__`.
        let mut tails = name.match_indices(['[', '.', '/']).chain(name.match_indices("__")).map(|(at, _)| &name[at..]);
        tails.any(|tail| words(tail) == words(key))
    };
    let tests: [&dyn Fn(&str) -> bool; 3] = [&|name| name == key, &|name| words(name) == words(key), &is_item];
    let matches = tests.map(|test| {
        let positions = 0..description.inputs.len();
        positions.filter(|&at| description.inputs[at].name.as_deref().is_some_and(test)).collect::<Vec<_>>()
    });
    matches.into_iter().find(|found| !found.is_empty()).filter(|found| found.len() == 1).map(|found| found[0])
}

fn argument(description: &Description, position: usize) -> String {
    let name = description.inputs[position].name.as_ref().map(|name| format!(" ({name})"));
    format!("argument {position}{}", name.unwrap_or_default())
}

/// The first few items.
fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
    items.take(SHOWN).chain(more).collect::<Vec<_>>().join(", ")
}

impl Given {
    pub fn read(inputs: &[Input]) -> Result<Self> {
        let mut entries = Vec::new();
        for Input { name, path } in inputs {
            let file = Location::file(path.display());
            let arrays = read_file(path, name.as_ref()).map_err(|error| file.error(error))?;
            entries.extend(arrays.into_iter().map(|(key, array)| Entry { file: file.clone(), key, array }));
        }
        Ok(Self(entries))
    }

    /// In the order in which they were given.
    pub fn shapes(&self) -> Vec<Shape> {
        self.0.iter().map(|entry| entry.array.shape().clone()).collect()
    }

    /// The arrays in the order of the arguments. Where it has to guess, it warns. If there are too many or too few, it
    /// returns them all, unless names say what is missing.
    pub fn arrange(self, description: &Description) -> Result<Vec<Entry>> {
        let count = description.inputs.len();
        let all_arguments = || format!("the kernel has {}", listed((0..count).map(|at| argument(description, at))));
        let (mut places, mut rest, mut unused): (Vec<Option<Entry>>, Vec<Entry>, Vec<_>) = Default::default();
        places.resize_with(count, || None);
        for entry in self.0 {
            let position = match &entry.key {
                Key::InOrder => None,
                Key::Ordered(name) | Key::Unordered(name) => find_argument(description, name),
                Key::Chosen(name) => {
                    let found =
                        find_argument(description, name).or(name.parse().ok().filter(|&position| position < count));
                    let unknown = || entry.file.error(format!("'{name}' does not name one argument"));
                    Some(found.ok_or_else(|| unknown().with_note(all_arguments()))?)
                }
            };
            match (position, &entry.key) {
                (Some(at), _) if places[at].is_some() => {
                    return Err(entry.file.error(format!("this is a second array for {}", argument(description, at))));
                }
                (Some(at), _) => places[at] = Some(entry),
                (None, Key::Unordered(name)) => unused.push((entry.file.clone(), format!("'{name}'"))),
                (None, _) => rest.push(entry),
            }
        }
        let warn =
            |file: &Location, message| ropt::print_message(Diagnostic::new(Severity::Warning, file.clone(), message));
        if let Some((file, _)) = unused.first() {
            warn(file, format!("no argument is named {}", listed(unused.iter().map(|(_, name)| name.clone()))));
        }
        let free: Vec<usize> = (0..count).filter(|&at| places[at].is_none()).collect();
        let first_file =
            places.iter().flatten().map(|entry| &entry.file).chain(unused.iter().map(|(file, _)| file)).next();
        if let Some(file) = first_file.filter(|_| rest.len() < free.len()) {
            let missing = listed(free[rest.len()..].iter().map(|&at| argument(description, at)));
            return Err(file.error(format!("there is no array for {missing}")));
        }
        let guesses = rest.iter().zip(&free).filter_map(|(entry, &at)| match &entry.key {
            Key::Ordered(name) => Some((&entry.file, format!("'{name}' as {}", argument(description, at)))),
            _ => None,
        });
        let (files, guesses): (Vec<_>, Vec<_>) = guesses.unzip();
        if let Some(file) = files.first().filter(|_| free.len() > 1) {
            warn(file, format!("names that fit no argument are taken in order: {}", listed(guesses.into_iter())));
        }
        let mut rest = rest.into_iter();
        let mut arranged: Vec<Entry> = places.into_iter().filter_map(|place| place.or_else(|| rest.next())).collect();
        arranged
            .iter_mut()
            .zip(&description.inputs)
            .for_each(|(entry, input)| entry.array.assume_raw_type(input.element));
        Ok(arranged.into_iter().chain(rest).collect())
    }
}
