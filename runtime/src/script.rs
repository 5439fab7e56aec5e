//! The commands for `qemu_driver.s`, and the emulated memory that they lay out.

/// Of every buffer: the length of a register.
const ALIGNMENT: usize = 128;
/// A multiple of every page size.
const FENCE: usize = 64 << 10;
/// Fills the outputs and the rest of their last registers.
pub(crate) const GUARD: u8 = 0x5A;
/// The memory for the stack, the buffers and the workspace. QEMU puts nothing of its own there.
const START: usize = 0x5000_0000;
const END: usize = 0xF000_0000;
const STACK_BYTES: usize = 16 << 10;
/// The stack comes first, just above a fence.
pub(crate) const STACK_TOP: usize = START + FENCE + STACK_BYTES;
/// The workspace ends at the last fence.
pub(crate) const WORKSPACE_END: usize = END - FENCE;

/// In the order of the driver's table.
pub(crate) enum Routine {
    Map,
    Protect,
    Read,
    Write,
    Workspace,
    Bind,
    Call,
}

/// What a program may do with a page.
pub(crate) enum Access {
    None,
    Read,
}

pub(crate) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// A buffer that ends within a register's length of a fence.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub address: usize,
    pub length: usize,
}

/// The driver's standard input.
pub(crate) struct Script {
    pub bytes: Vec<u8>,
    /// Where the next buffer's pages start.
    free: usize,
}

impl Script {
    pub fn new() -> Self {
        let mut script = Self { bytes: Vec::new(), free: START + 3 * FENCE };
        script.command(Routine::Map, &[START, END - START]);
        for fence in [START, START + 2 * FENCE, WORKSPACE_END] {
            script.command(Routine::Protect, &[fence, FENCE, Access::None as usize]);
        }
        script
    }

    pub fn command(&mut self, routine: Routine, arguments: &[usize]) {
        let words = [routine as usize].into_iter().chain(arguments.iter().copied()).chain([0; 4]).take(5);
        self.bytes.extend(words.flat_map(|word| (word as u32).to_le_bytes()));
    }

    /// A buffer that starts with `contents`, and has guard bytes after them. `None` if there is no room.
    pub fn buffer(&mut self, bytes: usize, contents: &[u8]) -> Option<Place> {
        let length = padded(Some(bytes).filter(|&bytes| bytes < 1 << 31)?);
        let end = Some(self.free + length.next_multiple_of(FENCE)).filter(|&end| end + FENCE < WORKSPACE_END)?;
        self.command(Routine::Read, &[end - length, length]);
        self.bytes.extend(contents);
        self.bytes.resize(self.bytes.len() + length - contents.len(), GUARD);
        self.command(Routine::Protect, &[end, FENCE, Access::None as usize]);
        self.free = end + FENCE;
        Some(Place { address: end - length, length })
    }

    /// An array of pointers.
    pub fn pointers(&mut self, places: &[Place]) -> Option<usize> {
        let words: Vec<u8> = places.iter().flat_map(|place| (place.address as u32).to_le_bytes()).collect();
        Some(self.buffer(words.len(), &words)?.address)
    }

    pub fn restrict(&mut self, Place { address, length }: Place, access: Access) {
        let pages = length.next_multiple_of(FENCE);
        self.command(Routine::Protect, &[address + length - pages, pages, access as usize]);
    }
}
