//! Asking the processor that runs a kernel whether it has the instruction sets that the kernel uses.

use itertools::Itertools;

use crate::Machine;

/// A register that the processor reports, as the instructions that put it into `ecx`. Each may be asked for only if
/// those before it had the bits wanted.
const REPORTS: [&str; 5] = [
    "mov $$1, %eax; cpuid",
    // The registers that the operating system saves.
    "xor %ecx, %ecx; xgetbv; mov %eax, %ecx",
    "mov $$7, %eax; xor %ecx, %ecx; cpuid; mov %ebx, %ecx",
    "mov $$7, %eax; xor %ecx, %ecx; cpuid",
    "mov $$0x80000001, %eax; cpuid",
];

/// For each instruction set and those that LLVM takes it to imply, the bits that must be set in each of the [`REPORTS`].
const BITS: [(&str, [&[u32]; 5]); 15] = [
    ("sse4.2", [&[0, 9, 19, 20], &[], &[], &[], &[]]),
    ("popcnt", [&[23], &[], &[], &[], &[]]),
    ("avx2", [&[27, 28], &[1, 2], &[5], &[], &[]]),
    ("fma", [&[12], &[], &[], &[], &[]]),
    ("f16c", [&[29], &[], &[], &[], &[]]),
    ("bmi", [&[], &[], &[3], &[], &[]]),
    ("bmi2", [&[], &[], &[8], &[], &[]]),
    ("lzcnt", [&[], &[], &[], &[], &[5]]),
    ("avx512f", [&[27], &[5, 6, 7], &[16], &[], &[]]),
    ("avx512dq", [&[], &[], &[17], &[], &[]]),
    ("avx512cd", [&[], &[], &[28], &[], &[]]),
    ("avx512bw", [&[], &[], &[30], &[], &[]]),
    ("avx512vl", [&[], &[], &[31], &[], &[]]),
    ("avx512vnni", [&[], &[], &[], &[11], &[]]),
    ("avx512vbmi", [&[], &[], &[], &[1], &[]]),
];

/// An op that gives the `i8` 1 if the processor can run the machine's code, and 0 if not. `None` if any x86 can, or
/// the machine is no x86.
pub(crate) fn processor_check(machine: &Machine) -> Option<String> {
    let used = BITS.iter().filter(|(name, _)| machine.is_x86() && machine.has(name)).collect_vec();
    let test = |(position, report): (usize, &&str)| {
        let mask = used.iter().flat_map(|(_, bits)| bits[position]).fold(0u32, |mask, bit| mask | 1 << bit);
        (mask != 0).then(|| format!("{report}; not %ecx; test $${mask:#x}, %ecx; jnz 1f; "))
    };
    let tests = REPORTS.iter().enumerate().filter_map(test).join("");
    let constraints = "={al},~{ebx},~{ecx},~{edx},~{flags}";
    (!used.is_empty())
        .then(|| format!("llvm.inline_asm has_side_effects \"{tests}1: setz %al\", \"{constraints}\" : () -> i8"))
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
