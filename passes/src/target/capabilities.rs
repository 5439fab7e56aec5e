//! What a vector unit can do, where machines differ in kind and not only in speed.

use ropt_ir::Attr;

macro_rules! capabilities {
    ($($(#[doc = $doc:literal])* $name:ident,)*) => {
        /// What a vector unit can do. By default it can do all of this. `ropt.target` lists the rest under `lacks`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Capabilities {
            $($(#[doc = $doc])* pub $name: bool,)*
        }

        impl Capabilities {
            /// Those of a DSP's fixed-point vector unit, such as HVX.
            pub const NONE: Self = Self { $($name: false,)* };
            const ALL: Self = Self { $($name: true,)* };

            fn flags(&mut self) -> Vec<(&'static str, &mut bool)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

capabilities! {
    /// Vectors hold floats and 64-bit integers, and have every op. Without it, they hold only integers of up to 32
    /// bits, and a loop with any other type, or with a division, runs on the scalar core.
    all_lane_types,
    /// A vector may be shorter than a register at little cost. Without it, a loop's narrowest type fills a register,
    /// and each wider type takes several.
    partial_vectors,
    /// Lanes can be gathered, scattered and transposed. Without it, they must lie close together in memory.
    gathers,
    /// A load from an unaligned address costs about as much as any other. Without it, a stencil is inlined into one
    /// expression, so that its neighbouring columns can be made from registers.
    unaligned_loads,
    /// The core overlaps the iterations of a loop by itself. Without it, a loop is unrolled to fill the slots of a
    /// VLIW packet.
    out_of_order,
    /// Vector loads go through a cache with a hardware prefetcher, and the code can prefetch too.
    prefetching,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::ALL
    }
}

impl Capabilities {
    /// These capabilities without the ones that an array names.
    pub(super) fn without(mut self, lacks: &Attr) -> Result<Self, String> {
        let malformed = "'lacks' must be an array of strings";
        for name in lacks.as_array().ok_or(malformed)? {
            let name = name.as_str().ok_or(malformed)?;
            let found = self.flags().into_iter().find(|(known, _)| *known == name);
            *found.ok_or_else(|| format!("there is no capability '{name}'"))?.1 = false;
        }
        Ok(self)
    }

    /// The names of the capabilities that are missing, if any is.
    pub(super) fn lacks(mut self) -> Option<Attr> {
        (self != Self::ALL).then(|| self.flags().into_iter().filter(|(_, has)| !**has).map(|(name, _)| name).collect())
    }
}
