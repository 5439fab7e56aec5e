//! Dense, row-major arrays.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Element, ElementType, Error, Result, Shape};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A dense, row-major array that starts on a cache line.
#[derive(Clone)]
pub struct Array {
    pub(crate) shape: Shape,
    lines: Vec<CacheLine>,
    length: usize,
}

/// Asks for huge pages under a large array, as NumPy does. A kernel that streams through it then misses the TLB less.
#[allow(unsafe_code, reason = "the advice is a system call")]
fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies within the slice, and the advice changes no contents.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

impl Array {
    /// An array of zeros.
    pub fn zeros(shape: &Shape) -> Result<Self> {
        let too_large = || Error::TooLarge(shape.clone());
        let length = shape.bytes().ok_or_else(too_large)?;
        let count = length.div_ceil(size_of::<CacheLine>());
        let mut lines = Vec::new();
        lines.try_reserve_exact(count).map_err(|_| too_large())?;
        prefer_huge_pages(lines.spare_capacity_mut());
        lines.resize(count, CacheLine::zeroed());
        Ok(Self { shape: shape.clone(), lines, length })
    }

    /// A copy of `elements` with the given dimensions.
    pub fn from_slice<T: Element>(dims: &[usize], elements: &[T]) -> Result<Self> {
        let shape = Shape { element: T::TYPE, dims: dims.to_vec() };
        if shape.bytes() != Some(size_of_val(elements)) {
            return Err(Error::Elements { shape, count: elements.len(), element: T::TYPE });
        }
        Self::from_bytes(&shape, bytemuck::cast_slice(elements))
    }

    /// A copy of as many bytes as the shape takes.
    pub(crate) fn from_bytes(shape: &Shape, bytes: &[u8]) -> Result<Self> {
        let mut array = Self::zeros(shape)?;
        array.bytes_mut().copy_from_slice(bytes);
        Ok(array)
    }

    /// An array that depends only on the shape and the seed: floats from -1 to 1, and integers of any value.
    pub fn random(shape: &Shape, seed: u64) -> Result<Self> {
        let mut array = Self::zeros(shape)?;
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        for bytes in array.bytes_mut().chunks_exact_mut(shape.element.stored().bytes()) {
            let mut unit = || -> f64 { rng.random_range(-1.0..1.0) };
            match shape.element {
                ElementType::C64 => bytes.copy_from_slice(&(unit() as f32).to_le_bytes()),
                ElementType::C128 => bytes.copy_from_slice(&unit().to_le_bytes()),
                small if small.is_raw_byte() => {
                    let is_ordinary = |bits: &u8| !small.is_float() || small.decode(&[*bits]).abs() <= 1.0;
                    let bits = std::iter::repeat_with(|| rng.random()).find(is_ordinary).expect("there is no end");
                    bytes[0] = if small.name()[1..].starts_with('4') { bits & 15 } else { bits };
                }
                ElementType::F16 => bytes.copy_from_slice(&f16::from_f64(unit()).to_le_bytes()),
                ElementType::BF16 => bytes.copy_from_slice(&bf16::from_f64(unit()).to_le_bytes()),
                ElementType::F32 => bytes.copy_from_slice(&(unit() as f32).to_le_bytes()),
                ElementType::F64 => bytes.copy_from_slice(&unit().to_le_bytes()),
                ElementType::Pred => bytes[0] = rng.random::<bool>().into(),
                _ => rng.fill(bytes),
            }
        }
        Ok(array)
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }

    /// The elements' bytes, to be changed.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.length]
    }

    /// The elements, if they are of type `T`. A `pred` or a narrow type reads as `u8`, and a complex number as two
    /// floats.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        (self.shape.element.stored() == T::TYPE).then(|| bytemuck::cast_slice(self.bytes()))
    }

    /// The elements as `f64`, whatever their type. A complex number is two.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.bytes().chunks_exact(self.shape.element.stored().bytes()).map(|bytes| self.shape.element.decode(bytes))
    }
}

impl std::fmt::Debug for Array {
    /// The shape and the first elements.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 6;
        let show =
            |value: f64| if self.shape.element.is_float() { format!("{:?}", value as f32) } else { value.to_string() };
        let more = if self.values().nth(SHOWN).is_some() { ", ..." } else { "" };
        write!(f, "{} [{}{more}]", self.shape, itertools::join(self.values().take(SHOWN).map(show), ", "))
    }
}
