//! The types of array elements, as users see them.

use std::fmt;

use half::{bf16, f16};

macro_rules! element_types {
    ($($variant:ident $name:literal $numpy:literal $storage:ty,)*) => {
        /// The type of an array's elements, named as in HLO.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl ElementType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in HLO.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// NumPy's code, without the byte order.
            pub(crate) fn numpy_code(self) -> &'static str {
                match self {
                    $(Self::$variant => $numpy,)*
                }
            }

            /// The size of one element.
            pub fn bytes(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$storage>(),)*
                }
            }

            /// The value of one element's bytes. 64-bit integers are rounded.
            pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
                match self {
                    $(Self::$variant => bytemuck::pod_read_unaligned::<$storage>(bytes).to_f64(),)*
                }
            }
        }
    };
}

element_types! {
    Pred "pred" "b1" u8,
    S8 "s8" "i1" i8,
    S16 "s16" "i2" i16,
    S32 "s32" "i4" i32,
    S64 "s64" "i8" i64,
    U8 "u8" "u1" u8,
    U16 "u16" "u2" u16,
    U32 "u32" "u4" u32,
    U64 "u64" "u8" u64,
    F16 "f16" "f2" f16,
    BF16 "bf16" "V2" bf16,
    F32 "f32" "f4" f32,
    F64 "f64" "f8" f64,
}

impl ElementType {
    /// The type that holds it in Rust.
    pub(crate) fn stored(self) -> Self {
        if self == Self::Pred { Self::U8 } else { self }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that arrays hold.
pub trait Element: bytemuck::Pod {
    /// The matching element type.
    const TYPE: ElementType;

    /// The value, rounded if need be.
    fn to_f64(self) -> f64;
}

macro_rules! elements {
    ($convert:expr; $($ty:ty: $variant:ident),*) => {$(
        impl Element for $ty {
            const TYPE: ElementType = ElementType::$variant;

            fn to_f64(self) -> f64 {
                let convert: fn(Self) -> f64 = $convert;
                convert(self)
            }
        }
    )*};
}

elements!(f64::from; i8: S8, i16: S16, i32: S32, u8: U8, u16: U16, u32: U32, f16: F16, bf16: BF16, f32: F32, f64: F64);
elements!(|value| value as f64; i64: S64, u64: U64);
