//! The run-time check that the processor has the instruction sets that a program was compiled for.

use itertools::Itertools;
use ropt_dialects::llvm;
use ropt_ir::{Builder, Scalar, Value};

use crate::Machine;

/// Each query puts one word of feature bits into `ecx`. A query may run only if those before it found the wanted bits.
const QUERIES: [(&str, &str); 8] = [
    ("1.ecx", "mov $$1, %eax; cpuid"),
    // The registers that the operating system saves.
    ("xcr0", "xor %ecx, %ecx; xgetbv; mov %eax, %ecx"),
    ("7.ebx", "mov $$7, %eax; xor %ecx, %ecx; cpuid; mov %ebx, %ecx"),
    ("7.ecx", "mov $$7, %eax; xor %ecx, %ecx; cpuid"),
    ("extended.ecx", "mov $$0x80000001, %eax; cpuid"),
    ("7.1.eax", "mov $$7, %eax; mov $$1, %ecx; cpuid; mov %eax, %ecx"),
    ("7.edx", "mov $$7, %eax; xor %ecx, %ecx; cpuid; mov %edx, %ecx"),
    // Linux lets a process use AMX's tiles only after `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)` has given 0.
    ("permission", "mov $$158, %eax; mov $$0x1023, %edi; mov $$18, %esi; syscall; not %eax; mov %eax, %ecx"),
];

/// For each instruction set and those that LLVM takes it to imply, the bits that must be set after one of the [`QUERIES`].
const BITS: &[(&str, &str, &[u32])] = &[
    ("sse4.2", "1.ecx", &[0, 9, 19, 20]),
    ("popcnt", "1.ecx", &[23]),
    ("avx2", "1.ecx", &[27, 28]),
    ("avx2", "xcr0", &[1, 2]),
    ("avx2", "7.ebx", &[5]),
    ("fma", "1.ecx", &[12]),
    ("f16c", "1.ecx", &[29]),
    ("bmi", "7.ebx", &[3]),
    ("bmi2", "7.ebx", &[8]),
    ("lzcnt", "extended.ecx", &[5]),
    ("avxvnni", "7.1.eax", &[4]),
    ("avx512f", "1.ecx", &[27]),
    ("avx512f", "xcr0", &[5, 6, 7]),
    ("avx512f", "7.ebx", &[16]),
    ("avx512dq", "7.ebx", &[17]),
    ("avx512cd", "7.ebx", &[28]),
    ("avx512bw", "7.ebx", &[30]),
    ("avx512vl", "7.ebx", &[31]),
    ("avx512vnni", "7.ecx", &[11]),
    ("avx512vbmi", "7.ecx", &[1]),
    ("avx512bf16", "7.1.eax", &[5]),
    ("amx-tile", "xcr0", &[17, 18]),
    ("amx-tile", "7.edx", &[24]),
    ("amx-tile", "permission", &[31]),
    ("amx-int8", "7.edx", &[25]),
    ("amx-bf16", "7.edx", &[22]),
];

/// Builds a test of the processor's feature bits. The result is the `i8` 1 if the processor can run the machine's code, and
/// 0 if not.
pub(crate) fn check_processor<'m>(b: Builder<'m>, machine: &Machine) -> Value<'m> {
    let test = |&(name, query): &(&str, &str)| {
        let wanted = BITS.iter().filter(|(feature, word, _)| *word == name && machine.has(feature));
        let mask = wanted.flat_map(|(.., bits)| *bits).fold(0u32, |mask, bit| mask | 1 << bit);
        (mask != 0).then(|| format!("{query}; not %ecx; test $${mask:#x}, %ecx; jnz 1f; "))
    };
    let assembly = QUERIES.iter().filter_map(test).join("") + "1: setz %al";
    let of_system_call = if assembly.contains("syscall") { ",~{rdi},~{rsi},~{r11}" } else { "" };
    llvm::inline_asm(
        b,
        &assembly,
        &format!("={{al}},~{{ebx}},~{{ecx}},~{{edx}},~{{flags}}{of_system_call}"),
        Scalar::I8,
    )
}

/// Whether the machine has an instruction set that not every x86 has.
pub(crate) fn needs_check(machine: &Machine) -> bool {
    machine.is_x86() && BITS.iter().any(|(feature, ..)| machine.has(feature))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_instruction_set_that_ropt_uses_is_checked() {
        use crate::x86::{amx, target};
        for name in target::LEVELS.concat().into_iter().chain(amx::FEATURES).chain([target::AVX_VNNI]) {
            assert!(super::BITS.iter().any(|(known, ..)| *known == name), "{name}");
        }
    }
}
