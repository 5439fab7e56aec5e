//! The kernels' names, read from the IR that the generators made, so that a report cannot disagree with the code.

use std::collections::{HashMap, VecDeque};

use ropt_dialects::{func, gpu};
use ropt_ir::{Location, Op};

/// The call or the launch that has replaced a fusion group.
pub(super) struct Call {
    pub name: String,
    /// Those of a [`gpu::Launch`].
    pub sizes: Option<[i64; 6]>,
}

/// A call has the location of its group's last op. Calls with equal locations are in the order of their groups.
#[derive(Default)]
pub(super) struct Calls(HashMap<Location, VecDeque<Call>>);

impl Calls {
    pub fn of(root: Op) -> Self {
        let calls = root.find("func.call").into_iter().filter(|&op| !is_of_variant(op));
        let calls = calls.filter_map(|op| Some((op, generated_callee(op)?, None)));
        let launches = gpu::Launch::all(root).into_iter().filter_map(|(op, launch)| {
            let gpu::Launch { kernel, sizes, .. } = launch?;
            Some((op, func::name(kernel), Some(sizes)))
        });
        let mut all = Self::default();
        for (op, name, sizes) in calls.chain(launches) {
            all.0.entry(op.location()).or_default().push_back(Call { name, sizes });
        }
        all
    }

    /// The call for the next group whose last op is at `location`.
    pub fn take(&mut self, location: &Location) -> Option<Call> {
        self.0.get_mut(location)?.pop_front()
    }
}

/// Whether a call is made only for small sizes, in place of the group's own. The program's branches have results.
fn is_of_variant(call: Op) -> bool {
    let is_dispatch = |branch: &Op| branch.name() == "scf.if" && branch.results().is_empty();
    call.ancestors().any(|op| op.parent().filter(is_dispatch).is_some_and(|branch| op.block() == Some(branch.body())))
}

/// `None` for a call of a function that the user wrote.
fn generated_callee(call: Op) -> Option<String> {
    call.attr("callee")?.as_str().filter(|name| name.starts_with("ropt.kernel")).map(str::to_owned)
}
