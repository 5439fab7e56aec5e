//! Convolutions, and the sliding windows that they share with pooling. Images have their channels first.

use itertools::izip;
use ropt_ir::{Error, Result, Size};

use super::Site;
use super::algebra::{product, working_type};
use super::elementwise::Activation;
use super::site::dims_of;
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Convolution, Element, Labels, Padding, Window, ensure};

pub const ATTRIBUTES: &str = "auto_pad dilations group kernel_shape pads strides";

pub const OPS: Ops = &[
    ("Conv", ATTRIBUTES, One(convolution)),
    (
        "ConvTranspose",
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        One(transposed),
    ),
    ("CausalConvWithState", "activation dilation", Many(causal)),
];

/// The limit on a stride, a dilation or a width of padding.
const MAX_FACTOR: i64 = 1 << 20;

/// The distance from a window's first element to just after its last.
pub fn reach(window: &Window) -> Size {
    (Size(window.size) - 1) * window.dilation + 1
}

/// The dimensions after the batch and the channels.
pub fn spatial_dims(array: Array) -> Result<Vec<i64>> {
    ensure(array.rank() >= 3, format!("an array of rank 3 or more is needed, not {}", array.shape()))?;
    Ok(array.dims()[2..].to_vec())
}

/// The widths before and after, for a total that `SAME_UPPER` or `SAME_LOWER` shares out.
fn halves(total: Size, is_upper: bool) -> [i64; 2] {
    let (less, more) = (total.floor_div(2).0, (total - total.floor_div(2)).0);
    if is_upper { [less, more] } else { [more, less] }
}

impl<'m> Site<'_, '_, 'm> {
    /// A list of `count` numbers, each of which is at least `least`. That is also their default.
    pub fn factors(&self, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
        let list = Some(self.ints(name)?).filter(|list| !list.is_empty()).unwrap_or(vec![least; count]);
        let is_valid = list.len() == count && list.iter().all(|number| (least..=MAX_FACTOR).contains(number));
        ensure(is_valid, format!("{name} must be {count} numbers from {least} to {MAX_FACTOR}")).map(|()| list)
    }

    /// The window of these sizes with the node's strides, dilations and explicit padding.
    pub fn stated_window(&self, sizes: &[i64]) -> Result<Vec<Window>> {
        let count = sizes.len();
        sizes.iter().try_for_each(|&size| self.ops.order(1, size, || "a window cannot be empty".into()))?;
        let (strides, dilations) = (self.factors("strides", count, 1)?, self.factors("dilations", count, 1)?);
        let pads = self.factors("pads", 2 * count, 0)?;
        let window = |(&size, stride, dilation, &low, &high)| {
            product(&[size, dilation])?;
            Ok(Window { size, stride, dilation, reversed: false, padding: Padding { low, high, interior: 0 } })
        };
        izip!(sizes, strides, dilations, &pads, &pads[count..]).map(window).collect()
    }

    fn auto_pad(&self) -> Result<&'static str> {
        self.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])
    }

    /// The window of these sizes that slides over an image.
    pub fn window(&self, image: Array<'m>, sizes: &[i64]) -> Result<Vec<Window>> {
        let (dims, mode, mut window) = (spatial_dims(image)?, self.auto_pad()?, self.stated_window(sizes)?);
        ensure(dims.len() == sizes.len(), format!("the window must have {} dimensions", dims.len()))?;
        for (window, size) in izip!(&mut window, dims) {
            let total = ((Size(size).ceil_div(window.stride) - 1) * window.stride + reach(window) - size).max(0);
            [window.padding.low, window.padding.high] = match mode {
                "SAME_UPPER" | "SAME_LOWER" => halves(total, mode == "SAME_UPPER"),
                "VALID" => [0, 0],
                _ => continue,
            };
        }
        Ok(window)
    }

    pub fn convolve_by(
        &self,
        operands: [Array<'m>; 2],
        window: Vec<Window>,
        groups: i64,
        element: Element,
    ) -> Result<Array<'m>> {
        for (window, size) in izip!(&window, spatial_dims(operands[0])?) {
            let why = || format!("{} is smaller than the kernel", operands[0].shape());
            self.ops.order(reach(window).0, window.padding.applied_to(size)?, why)?;
        }
        let labels = [(); 3].map(|()| Labels { named: [0, 1], spatial: (2..operands[0].rank()).collect() });
        self.ops.convolution(operands, Convolution { labels, window, feature_groups: groups, batch_groups: 1 }, element)
    }

    /// The convolution that the node's attributes describe.
    pub fn convolve(&self, [image, kernel]: [Array<'m>; 2], element: Element) -> Result<Array<'m>> {
        self.convolve_by([image, kernel], self.window(image, &spatial_dims(kernel)?)?, self.int("group", 1)?, element)
    }

    /// Adds the optional input that has a number for each channel.
    pub fn with_bias(&self, image: Array<'m>, position: usize) -> Result<Array<'m>> {
        let Some(bias) = self.optional(position)? else { return Ok(image) };
        self.named("add", [image, self.along(self.ops.converted(bias, image.element), image, 1)?])
    }
}

fn convolution<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    s.with_bias(s.dequantized_convolution().unwrap_or_else(|| s.convolve(s.first()?, s.input(0)?.element))?, 2)
}

/// A convolution of the image, with zeros between its elements, by the mirrored kernel.
fn transposed<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let ([image, kernel], groups, mode) = (s.first()?, s.int("group", 1)?, s.auto_pad()?);
    let (dims, sizes, stated) = (spatial_dims(image)?, spatial_dims(kernel)?, s.ints("output_shape")?);
    ensure(dims.len() == sizes.len(), "the input and the kernel must have one rank")?;
    let (mut window, extra) = (s.stated_window(&sizes)?, s.factors("output_padding", dims.len(), 0)?);
    let stated = &stated[stated.len().saturating_sub(dims.len())..];
    for (axis, window, size, extra) in izip!(0.., &mut window, dims, extra) {
        let stretched = product(&[size, window.stride])?;
        let full = Size(stretched) - window.stride + reach(window) + extra;
        let [low, high] = match (stated.get(axis), mode) {
            // A shape beyond the full result grows at the end.
            (Some(&wanted), _) if full.is_at_most(wanted) => [0, (full - wanted).0],
            (Some(&wanted), _) => halves(full - wanted, mode == "SAME_UPPER"),
            (None, "SAME_UPPER" | "SAME_LOWER") => halves((full - stretched).max(0), mode == "SAME_UPPER"),
            (None, "VALID") => [0, 0],
            (None, _) => [window.padding.low, window.padding.high],
        };
        let (low, high) = ((reach(window) - 1 - low).0, (reach(window) - 1 - high + extra).0);
        *window = Window {
            stride: 1,
            reversed: true,
            padding: Padding { low, high, interior: window.stride - 1 },
            ..*window
        };
    }
    let (inputs, outputs) = (s.share(kernel.dims()[0], groups)?, kernel.dims()[1]);
    let by_group = s.moved(s.reshape(kernel, &[&[groups, inputs, outputs], &sizes[..]].concat())?, 1, 2)?;
    let kernel = s.reshape(by_group, &[&[product(&[groups, outputs])?, inputs], &sizes[..]].concat())?;
    s.with_bias(s.convolve_by([image, kernel], window, groups, image.element)?, 2)
}

fn causal<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let ([input, kernel], dilation) = (s.first()?, s.int("dilation", 1)?);
    let ([batch, channels, length], [_, _, size]) = (dims_of(input)?, dims_of(kernel)?);
    ensure((1..=MAX_FACTOR).contains(&dilation), format!("the dilation must be from 1 to {MAX_FACTOR}"))?;
    let window = Window { dilation, ..s.stated_window(&[size])?[0] };
    let kept = [batch, channels, (reach(&window) - 1).0];
    let past = s.optional(3)?.map_or_else(|| s.filled(&kept, input.element, 0.0), |past| s.shaped(past, &kept))?;
    let all = s.ops.concatenate(&[past, input], 2)?;
    let present = s.part(all, 2, length, all.dims()[2])?;
    if length == 0 {
        return Ok(vec![input, present]);
    }
    let groups = Size(channels).constant().ok_or_else(|| Error::new("the number of channels must be static"))?;
    let sums = s.with_bias(s.convolve_by([all, kernel], vec![window], groups, working_type(input.element)?)?, 2)?;
    let output = match (s.choice("activation", &["none", "silu", "swish"])?, Activation::named("Swish")?) {
        ("none", _) => sums,
        (_, swish) => s.math([sums], |[x]| swish.of(x))?,
    };
    Ok(vec![s.ops.converted(output, input.element), present])
}
