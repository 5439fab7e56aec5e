//! The run-time check that the processor has the instruction sets that a program was compiled for.

use itertools::Itertools;
use ropt_dialects::llvm;
use ropt_ir::{Builder, Scalar, Value};

use crate::Machine;

/// Each query puts one word of feature bits into `ecx`. A query may run only if those before it found the wanted bits.
const QUERIES: [&str; 6] = [
    "mov $$1, %eax; cpuid",
    // The registers that the operating system saves.
    "xor %ecx, %ecx; xgetbv; mov %eax, %ecx",
    "mov $$7, %eax; xor %ecx, %ecx; cpuid; mov %ebx, %ecx",
    "mov $$7, %eax; xor %ecx, %ecx; cpuid",
    "mov $$0x80000001, %eax; cpuid",
    "mov $$7, %eax; mov $$1, %ecx; cpuid; mov %eax, %ecx",
];

/// For each instruction set and those that LLVM takes it to imply, the bits that must be set in each of the [`QUERIES`].
const BITS: [(&str, [&[u32]; 6]); 16] = [
    ("sse4.2", [&[0, 9, 19, 20], &[], &[], &[], &[], &[]]),
    ("popcnt", [&[23], &[], &[], &[], &[], &[]]),
    ("avx2", [&[27, 28], &[1, 2], &[5], &[], &[], &[]]),
    ("fma", [&[12], &[], &[], &[], &[], &[]]),
    ("f16c", [&[29], &[], &[], &[], &[], &[]]),
    ("bmi", [&[], &[], &[3], &[], &[], &[]]),
    ("bmi2", [&[], &[], &[8], &[], &[], &[]]),
    ("lzcnt", [&[], &[], &[], &[], &[5], &[]]),
    ("avx512f", [&[27], &[5, 6, 7], &[16], &[], &[], &[]]),
    ("avx512dq", [&[], &[], &[17], &[], &[], &[]]),
    ("avx512cd", [&[], &[], &[28], &[], &[], &[]]),
    ("avx512bw", [&[], &[], &[30], &[], &[], &[]]),
    ("avx512vl", [&[], &[], &[31], &[], &[], &[]]),
    ("avx512vnni", [&[], &[], &[], &[11], &[], &[]]),
    ("avx512vbmi", [&[], &[], &[], &[1], &[], &[]]),
    ("avx512bf16", [&[], &[], &[], &[], &[], &[5]]),
];

/// Inline assembly that tests the processor's feature bits.
pub(crate) struct ProcessorCheck(String);

impl ProcessorCheck {
    /// `None` if the machine is not an x86, or if any x86 can run its code.
    pub fn of(machine: &Machine) -> Option<Self> {
        let used = BITS.iter().filter(|(name, _)| machine.is_x86() && machine.has(name)).collect_vec();
        let test = |(position, query): (usize, &&str)| {
            let mask = used.iter().flat_map(|(_, bits)| bits[position]).fold(0u32, |mask, bit| mask | 1 << bit);
            (mask != 0).then(|| format!("{query}; not %ecx; test $${mask:#x}, %ecx; jnz 1f; "))
        };
        (!used.is_empty()).then(|| Self(QUERIES.iter().enumerate().filter_map(test).join("") + "1: setz %al"))
    }

    /// Runs the check. The result is the `i8` 1 if the processor can run the machine's code, and 0 if not.
    pub fn build<'m>(&self, b: Builder<'m>) -> Value<'m> {
        llvm::inline_asm(b, &self.0, "={al},~{ebx},~{ecx},~{edx},~{flags}", Scalar::I8)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_instruction_set_that_ropt_uses_is_checked() {
        for name in super::super::target::LEVELS.concat() {
            assert!(super::BITS.iter().any(|(known, _)| *known == name), "{name}");
        }
    }
}
