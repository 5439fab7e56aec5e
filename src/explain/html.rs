//! The page: fixed markup, style and script, with the record and the listings as JSON. The script sets all of that
//! only as text.

use std::time::Instant;

use itertools::Itertools;
use ropt_ir::Result;
use ropt_lowering::Output;
use serde_json::{Map, Value};

use super::kernels::distinct_kernels;
use super::listing::Listing;
use super::{Explanation, functions, print, record};

/// Listings are left out as needed to keep the page's data within this size, so that it can be mailed or attached.
const MAX_DATA_BYTES: usize = 4_800_000;
const SCRIPTS: [&str; 8] = [
    include_str!("page/common.js"),
    include_str!("page/listing.js"),
    include_str!("page/graph.js"),
    include_str!("page/kernels.js"),
    include_str!("page/roofline.js"),
    include_str!("page/source.js"),
    include_str!("page/passes.js"),
    include_str!("page/main.js"),
];

/// The name under which the script looks a listing up, and its packed text. That is empty for a kernel that has no
/// function at some level, as under `--reference` or `--simulate`.
type NamedListing = (String, String);

pub(super) fn page(explanation: &mut Explanation, source: &str) -> Result<String> {
    let start = Instant::now();
    let assembly = String::from_utf8_lossy(&explanation.compiled.emit(Output::Assembly)?).into_owned();
    let emit_time = start.elapsed();
    let mut data = record::record(explanation, source);
    data["emit_seconds"] = emit_time.as_secs_f64().into();
    // The kernels' own code comes first. Then the smallest listings, which are mostly those of the early passes.
    let of_kernels = smallest_first(kernel_listings(explanation, &assembly)?);
    let listings = of_kernels.chain(smallest_first(program_listings(explanation, &assembly)));
    data["listings"] = as_many_as_fit(listings, MAX_DATA_BYTES.saturating_sub(embedded(&data).len())).into();
    let (style, script) = (include_str!("page/style.css"), SCRIPTS.join("\n"));
    Ok(format!(include_str!("page/page.html"), style = style, data = embedded(&data), script = script))
}

/// JSON without a `<`, so that no text can end the element that holds it.
fn embedded(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

fn kernel_listings(explanation: &Explanation, assembly: &str) -> Result<Vec<NamedListing>> {
    let (assembly, mut listings) = (functions::kernels_in_assembly(assembly), Vec::new());
    for kernel in distinct_kernels(&explanation.dataflow) {
        let (tensors, name) = (print(&kernel.first.alone(&explanation.scheduled.module)?), kernel.first.name.as_ref());
        let [loops, assembly] = [&explanation.loops, &assembly].map(|functions| functions.get(name?));
        for (level, text) in [("tensors", Some(&tensors)), ("loops", loops), ("assembly", assembly)] {
            let packed = match text {
                Some(text) => Listing::plain(text).map(|listing| listing.packed),
                None => Some(String::new()),
            };
            listings.extend(packed.map(|packed| (format!("kernels/{}/{level}", kernel.number), packed)));
        }
    }
    Ok(listings)
}

/// The input, the IR after each pass that changed it, and all of the assembly.
fn program_listings(explanation: &Explanation, assembly: &str) -> Vec<NamedListing> {
    let assembly = Listing::plain(assembly);
    let of_passes = [&explanation.input].into_iter().chain(explanation.passes.iter().map(|pass| &pass.difference));
    let named = of_passes.enumerate().map(|(number, listing)| (format!("passes/{number}"), listing));
    let all = named.chain([("assembly".to_owned(), &assembly)]);
    all.filter_map(|(name, listing)| Some((name, listing.as_ref()?.packed.clone()))).collect()
}

fn smallest_first(listings: Vec<NamedListing>) -> impl Iterator<Item = NamedListing> {
    listings.into_iter().sorted_by_key(|(_, packed)| packed.len())
}

fn as_many_as_fit(listings: impl Iterator<Item = NamedListing>, mut room: usize) -> Map<String, Value> {
    let kept = listings.filter_map(|(name, packed)| {
        room = room.checked_sub(name.len() + packed.len() + r#""":"","#.len())?;
        Some((name, packed.into()))
    });
    kept.collect()
}
