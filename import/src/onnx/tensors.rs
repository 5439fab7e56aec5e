//! ONNX's element types, and its constant tensors, whose elements may lie in a file beside the model.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};

use bytes::Bytes;
use ropt_ir::{Dense, Error, Result, Size};

use super::proto;
use crate::ops::{ArrayShape, Element, MAX_RANK, check_size, ensure};

const MIN_MAPPED_BYTES: u64 = 16 << 20;

/// ropt's name for each of ONNX's types, in the order of their numbers from 1.
const TYPES: &str = "f32 u8 s8 u16 s16 s32 s64 string pred f16 f64 u32 u64 complex64 complex128 bf16 \
    f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz u4 s4 f4e2m1fn float8e8m0 uint2 int2";

pub fn element_type(number: i64) -> Result<Element> {
    let name = usize::try_from(number).ok().and_then(|number| TYPES.split(' ').nth(number.checked_sub(1)?));
    let name = name.ok_or_else(|| Error::new(format!("the element type {number} is not supported")))?;
    Element::from_name(name).ok_or_else(|| Error::new(format!("the element type {name} is not supported")))
}

pub struct Tensor {
    pub name: String,
    pub shape: ArrayShape,
    pub elements: Dense,
}

impl Tensor {
    pub fn read(mut tensor: proto::Tensor, external: &mut ExternalData) -> Result<Self> {
        let (element, dims) = (element_type(tensor.data_type.into())?, std::mem::take(&mut tensor.dims));
        ensure(dims.len() <= MAX_RANK, format!("an array may have at most {MAX_RANK} dimensions"))?;
        ensure(dims.iter().all(|&size| size >= 0), "a dimension cannot be negative")?;
        check_size(&dims)?;
        let count = Size::product(&dims).0 as u64;
        let length = (count * u64::from(element.bits())).div_ceil(8);
        let mut bytes = match () {
            () if tensor.is_external => external.read(&tensor.external_data, length)?,
            () if tensor.raw.is_empty() => listed_bytes(&tensor, element.scalar.bytes() as usize).into(),
            () => tensor.raw,
        };
        let shape = ArrayShape { element, dims };
        ensure(bytes.len() as u64 == length, format!("{shape} takes {length} bytes, but there are {}", bytes.len()))?;
        if element.bits() == 4 {
            bytes = bytes.iter().flat_map(|pair| [pair & 15, pair >> 4]).take(count as usize).collect();
        } else if element == Element::PRED {
            bytes = bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
        }
        Ok(Self { name: tensor.name, shape, elements: Dense::from_vec(element.scalar, bytes) })
    }
}

/// The elements that are in one of the lists of numbers. Each takes `width` bytes, however wide the list's type is.
fn listed_bytes(tensor: &proto::Tensor, width: usize) -> Vec<u8> {
    let bits = (tensor.floats.iter().map(|number| u64::from(number.to_bits())))
        .chain(tensor.doubles.iter().map(|number| number.to_bits()))
        .chain(tensor.int32s.iter().map(|&number| number as u64))
        .chain(tensor.int64s.iter().map(|&number| number as u64))
        .chain(tensor.uint64s.iter().copied());
    bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).collect()
}

/// Gives the bytes of a file without reading them.
pub type MapFile = fn(&File) -> std::io::Result<Bytes>;

/// The files beside a model.
pub struct ExternalData<'p> {
    /// The path of the model's file, if it has one.
    model: Option<&'p Path>,
    map: Option<MapFile>,
    mapped: HashMap<String, Bytes>,
}

impl<'p> ExternalData<'p> {
    pub fn beside(model: &'p Path, map: Option<MapFile>) -> Self {
        Self { model: Some(model).filter(|path| path.is_file()), map, mapped: HashMap::new() }
    }

    fn read(&mut self, entries: &[proto::Entry], length: u64) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: u64| {
            let invalid = |_| Error::new(format!("the {key} of its external data is no number"));
            entry(key).map_or(Ok(default), |text| text.parse().map_err(invalid))
        };
        let name = entry("location").ok_or_else(|| Error::new("its external data has no location"))?;
        let model =
            self.model.ok_or_else(|| Error::new("it has external data, so the model must be read from a file"))?;
        let failed = |problem: &dyn std::fmt::Display| Error::new(format!("its external data {name:?}: {problem}"));
        let file = open_beside(model, Path::new(name)).map_err(|error| failed(&error))?;
        let (offset, stated) = (number("offset", 0)?, number("length", length)?);
        ensure(stated == length, format!("it takes {length} bytes, but its external data has {stated}"))?;
        let size = file.metadata().map_err(|error| failed(&error))?.len();
        if let Some(map) = self.map.filter(|_| size >= MIN_MAPPED_BYTES && !self.mapped.contains_key(name)) {
            self.mapped.insert(name.to_owned(), map(&file).map_err(|error| failed(&error))?);
        }
        let whole = self.mapped.get(name);
        if offset.saturating_add(length) > whole.map_or(size, |whole| whole.len() as u64) {
            return Err(failed(&"the file is too short"));
        }
        if let Some(whole) = whole {
            return Ok(whole.slice(offset as usize..(offset + length) as usize));
        }
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).map_err(|error| failed(&error))?;
        Ok(bytes.into())
    }
}

/// Opens a file in the model's folder or below it. A model must not be able to read any other file of its user.
fn open_beside(model: &Path, name: &Path) -> std::io::Result<File> {
    let outside = || std::io::Error::other("the path leaves the model's folder");
    if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let model = std::path::absolute(model)?;
    let folder = model.parent().ok_or_else(outside)?.canonicalize()?;
    let path = folder.join(name).canonicalize()?;
    // In a download cache, the model and its data are both links into one other folder.
    let real_model = model.canonicalize()?;
    if !path.starts_with(folder) && path.parent() != real_model.parent() {
        return Err(outside());
    }
    if path.is_file() { File::open(path) } else { Err(std::io::Error::other("it is not a plain file")) }
}
