//! OpenCL's launch, and the built-in functions that ask about it or touch memory, defined in LLVM IR.

use itertools::Itertools;
use ropt_ir::{Error, Result, Scalar};

use crate::llvm::arguments::Call;
use crate::llvm::program::{Outline, Ty};
use crate::llvm::read::SUPPLIED;

/// The two functions that all queries about a work-item are reduced to. Each takes a constant dimension.
pub(in crate::llvm) const THREAD_ID: &str = "ropt.thread_id";
pub(in crate::llvm) const BLOCK_ID: &str = "ropt.block_id";

/// The most work-items in a group that every GPU takes.
const MAX_GROUP: i64 = 1024;
const DEFAULT_GROUP: i64 = 256;

/// The sizes of a launch.
#[derive(Clone, Copy)]
pub(in crate::llvm) struct Grid {
    pub groups: [i64; 3],
    pub local: [i64; 3],
    /// Whether the kernel was compiled for a GPU whose work-items run in lockstep.
    pub is_lockstep: bool,
    rank: usize,
}

/// The name of an OpenCL built-in function, and the type of its first argument in mangled form.
pub(in crate::llvm) fn demangle(symbol: &str) -> Option<(&str, &str)> {
    let rest = symbol.strip_prefix("_Z")?;
    let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

impl Grid {
    pub(super) fn new(kernel: &Outline, all: &[Outline], call: &Call) -> Result<Self> {
        let rank = call.global_size.len();
        if !(1..=3).contains(&rank) || ![0, rank].contains(&call.local_size.len()) {
            return Err(Error::new(format!(
                "@{} is an OpenCL kernel; give one to three sizes with --global-size, and as many with --local-size",
                kernel.name
            )));
        }
        let padded = |sizes: &[u32]| std::array::from_fn(|dim| sizes.get(dim).map_or(1, |&size| i64::from(size)));
        let (global, required): ([i64; 3], _) =
            (padded(&call.global_size), <[i64; 3]>::try_from(&kernel.required_size[..]));
        let divisor = (1..=DEFAULT_GROUP).rfind(|size| global[0] % size == 0).unwrap_or(1);
        let local =
            if call.local_size.is_empty() { required.unwrap_or([divisor, 1, 1]) } else { padded(&call.local_size) };
        let product = |sizes: [i64; 3]| sizes.into_iter().fold(1, i64::saturating_mul);
        let problem = if global.iter().chain(&local).any(|&size| size < 1) || product(global) > i32::MAX.into() {
            "sizes must be positive, with fewer than 2^31 work-items in all".into()
        } else if required.is_ok_and(|required| required != local) {
            format!("@{} requires the local size {}", kernel.name, kernel.required_size.iter().join(","))
        } else if product(local) > MAX_GROUP {
            format!("a work-group may have at most {MAX_GROUP} work-items")
        } else if (0..3).any(|dim| global[dim] % local[dim] != 0) {
            format!(
                "the local size {} does not divide the global size {}",
                local.iter().join(","),
                global.iter().join(",")
            )
        } else {
            let is_lockstep = all.iter().any(|function| function.name.starts_with("llvm.r600."));
            return Ok(Self { groups: std::array::from_fn(|dim| global[dim] / local[dim]), local, is_lockstep, rank });
        };
        Err(Error::new(problem))
    }

    /// A definition of each built-in function that is declared among `functions`.
    pub(super) fn definitions(&self, functions: &[Outline]) -> Vec<String> {
        let define = |(position, function): (usize, &Outline)| {
            let parameters = function.parameters.iter().enumerate().map(|(n, p)| format!("{} %a{n}", p.ty)).join(", ");
            let is_plain = |ty: &Ty| !matches!(ty, Ty::Other(_));
            (function.size == 0 && function.parameters.iter().all(|p| is_plain(&p.ty))).then_some(())?;
            let body = self.r600(function).or_else(|| self.query(function)).or_else(|| access(function))?;
            Some(format!("define {} @{SUPPLIED}{position}({parameters}) {{\n{body}\n}}", function.result))
        };
        let ids = [THREAD_ID, BLOCK_ID]
            .map(|id| format!("declare i32 @{id}(i32) nounwind willreturn speculatable memory(none)"));
        // r600 finds the number of dimensions and then the global offsets here.
        let implicit =
            format!("@ropt.implicit = addrspace(7) constant [4 x i32] [i32 {}, i32 0, i32 0, i32 0]", self.rank);
        functions.iter().enumerate().filter_map(define).chain(ids).chain([implicit]).collect()
    }

    /// The instructions that answer a query for one dimension. The result is named `%v` followed by the dimension.
    fn answer(&self, query: &str, dim: usize) -> Option<String> {
        let (local, groups) = (self.local.get(dim).unwrap_or(&1), self.groups.get(dim).unwrap_or(&1));
        let id = |name: &str, size: &i64| match size {
            1 => "add i32 0, 0".into(),
            _ => format!("call range(i32 0, {size}) i32 @{name}(i32 {dim})"),
        };
        let (thread, block) = (id(THREAD_ID, local), id(BLOCK_ID, groups));
        let constant = match query {
            "get_local_id" | "tidig" => return Some(format!("%v{dim} = {thread}")),
            "get_group_id" | "tgid" => return Some(format!("%v{dim} = {block}")),
            "get_global_id" => {
                return Some(format!(
                    "%t{dim} = {thread}\n%b{dim} = {block}\n%s{dim} = mul nuw nsw i32 %b{dim}, {local}
                     %v{dim} = add nuw nsw i32 %s{dim}, %t{dim}"
                ));
            }
            "get_local_size" | "get_enqueued_local_size" | "local.size" => *local,
            "get_num_groups" | "ngroups" => *groups,
            "get_global_size" | "global.size" => local * groups,
            "get_global_offset" => 0,
            _ => return None,
        };
        Some(format!("%v{dim} = add i32 0, {constant}"))
    }

    fn r600(&self, function: &Outline) -> Option<String> {
        if function.name == "llvm.r600.implicitarg.ptr" {
            return Some("ret ptr addrspace(7) @ropt.implicit".into());
        }
        let (query, axis) = function.name.strip_prefix("llvm.r600.read.")?.rsplit_once('.')?;
        let dim = ["x", "y", "z"].iter().position(|name| *name == axis)?;
        Some(format!("{}\nret i32 %v{dim}", self.answer(query, dim)?))
    }

    fn query(&self, function: &Outline) -> Option<String> {
        let ((name, _), result) = (demangle(&function.name)?, &function.result);
        if name == "get_work_dim" {
            return Some(format!("ret {result} {}", self.rank));
        }
        let answers = (0..4).map(|dim| self.answer(name, dim)).collect::<Option<Vec<_>>>()?.join("\n");
        let choose = |dim: usize| {
            format!("%is{dim} = icmp eq i32 %a0, {dim}\n%c{dim} = select i1 %is{dim}, i32 %v{dim}, i32 %c{}", dim + 1)
        };
        let widen = if *result == Ty::Number(Scalar::I32.into()) { "bitcast" } else { "zext nneg" };
        let choices = (0..3).rev().map(choose).join("\n");
        Some(format!("{answers}\n%c3 = add i32 %v3, 0\n{choices}\n%r = {widen} i32 %c0 to {result}\nret {result} %r"))
    }
}

/// The body of an atomic function, or of `vloadN` or `vstoreN`.
fn access(function: &Outline) -> Option<String> {
    let ((name, mangled), result) = (demangle(&function.name)?, &function.result);
    let types = function.parameters.iter().map(|parameter| &parameter.ty).collect_vec();
    if let Some(op) = name.strip_prefix("atomic_").or(name.strip_prefix("atom_")) {
        let (op, value) = match op {
            "inc" => ("add", "1"),
            "dec" => ("sub", "1"),
            "min" if mangled.ends_with(['j', 'm']) => ("umin", "%a1"),
            "max" if mangled.ends_with(['j', 'm']) => ("umax", "%a1"),
            "add" | "sub" | "xchg" | "min" | "max" | "and" | "or" | "xor" => (op, "%a1"),
            _ => return None,
        };
        return Some(format!(
            "%r = atomicrmw {op} {} %a0, {result} {value} monotonic\nret {result} %r",
            types.first()?
        ));
    }
    let lanes: i64 = name.strip_prefix("vload").or(name.strip_prefix("vstore"))?.parse().ok().filter(|&n| n <= 16)?;
    let [.., offset, pointer] = types[..] else { return None };
    let data = if types.len() == 2 { result } else { types[0] };
    // A calling convention may pass a short vector as one scalar of its size.
    let ty = data.number().filter(|ty| lanes > 0 && (lanes != 3 || ty.element_count() == 3))?;
    let (bytes, last) = (ty.element_count() * ty.element()?.bytes(), types.len() - 1);
    let address = format!("%p = getelementptr [{bytes} x i8], {pointer} %a{last}, {offset} %a{}", last - 1);
    Some(match types.len() {
        2 => format!("{address}\n%r = load {data}, {pointer} %p, align {}\nret {data} %r", bytes / lanes),
        _ => format!("{address}\nstore {data} %a0, {pointer} %p, align {}\nret void", bytes / lanes),
    })
}
