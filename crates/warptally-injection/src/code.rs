//! The code that the program has loaded, and which of it each handle stands for.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{fs, ptr, slice};

use crate::driver::{Handle, text_of};

/// The magic numbers of the wrapper that the CUDA runtime passes, of a fat binary, and of an ELF file.
const WRAPPER: u32 = 0x4662_43B1;
const FAT_BINARY: u32 = 0xBA55_ED50;
const ELF: u32 = u32::from_le_bytes(*b"\x7fELF");
const STACK_DEPTH: usize = 24;

#[derive(Default)]
pub struct Code {
    images: Vec<Image>,
    /// For modules, libraries, functions and kernels alike.
    numbers: HashMap<Handle, u32>,
    /// The kernels that have been described, by their handles.
    pub kernels: HashMap<Handle, u32>,
}

struct Image {
    bytes: Bytes,
    /// Addresses in the files that held it and that loaded it.
    origins: Vec<usize>,
}

enum Bytes {
    /// Part of a loaded file, which stays until the code is unloaded. A library can have hundreds of megabytes.
    InFile(usize),
    Copied(Vec<u8>),
    Gone,
}

impl Code {
    /// # Safety
    /// The driver has just loaded `start`.
    pub unsafe fn load(&mut self, handle: Handle, start: *const u8) {
        // SAFETY: the caller's promise. A wrapper has the address of its fat binary at byte 8.
        let (bytes, holder) = unsafe {
            let start = if field::<u32>(start, 0) == WRAPPER { field(start, 8) } else { start };
            let is_static = field::<u32>(start, 0) == FAT_BINARY && file_of(start as usize).is_some();
            (if is_static { Bytes::InFile(start as usize) } else { Bytes::Copied(whole(start).into()) }, start as usize)
        };
        self.add(handle, bytes, Some(holder));
    }

    /// # Safety
    /// `path` is a C string.
    pub unsafe fn load_file(&mut self, handle: Handle, path: *const c_char) {
        // SAFETY: the caller's promise.
        let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
        self.add(handle, fs::read(path).map_or(Bytes::Gone, Bytes::Copied), None);
    }

    fn add(&mut self, handle: Handle, bytes: Bytes, holder: Option<usize>) {
        // The runtime may load a program's code while a library is calling it, so the file that holds it says more.
        let origins = if matches!(bytes, Bytes::InFile(_)) {
            Vec::from_iter(holder)
        } else {
            holder.into_iter().chain(callers()).collect()
        };
        self.numbers.insert(handle, self.images.len() as u32);
        self.images.push(Image { bytes, origins });
    }

    pub fn derive(&mut self, handle: Handle, from: Handle) {
        let number = self.numbers.get(&from).copied();
        let before = match number {
            Some(number) => self.numbers.insert(handle, number),
            None => self.numbers.remove(&handle),
        };
        if before != number {
            self.kernels.remove(&handle);
        }
    }

    /// The driver may give the same handles to other code.
    pub fn unload(&mut self, handle: Handle) {
        let Some(number) = self.numbers.remove(&handle) else { return };
        self.images[number as usize].bytes = Bytes::Gone;
        self.numbers.retain(|_, other| *other != number);
        self.kernels.retain(|handle, _| self.numbers.contains_key(handle));
    }

    pub fn number_of(&self, handle: Handle) -> Option<u32> {
        self.numbers.get(&handle).copied()
    }

    /// The files that held and loaded an image or, with none, those that are calling now.
    pub fn libraries(&self, image: Option<u32>) -> Vec<String> {
        let origins = image.map_or_else(callers, |image| self.images[image as usize].origins.clone());
        let mut files = Vec::from_iter(origins.into_iter().filter_map(file_of));
        files.dedup();
        files
    }

    pub fn bytes(&self, image: u32) -> Option<&[u8]> {
        match &self.images.get(image as usize)?.bytes {
            // SAFETY: the code is loaded, and so is the file that holds it.
            &Bytes::InFile(start) => Some(unsafe { whole(start as *const u8) }),
            Bytes::Copied(bytes) => Some(bytes),
            Bytes::Gone => None,
        }
    }
}

fn callers() -> Vec<usize> {
    let mut frames = [ptr::null_mut(); STACK_DEPTH];
    // SAFETY: there is room for so many frames.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), STACK_DEPTH as i32) };
    frames.iter().take(depth as usize).map(|&frame| frame as usize).collect()
}

/// The loaded file that an address lies in; the program's own has no name. `dladdr` would wait for a thread that is
/// loading a library, whose constructor may in turn be waiting for the watcher.
fn file_of(address: usize) -> Option<String> {
    unsafe extern "C" fn look(file: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> i32 {
        // SAFETY: the loader describes a file with its segments, and passes on `search`.
        unsafe {
            let (file, (address, found)) = (&*file, &mut *search.cast::<(usize, Option<String>)>());
            let offset = (*address as u64).wrapping_sub(file.dlpi_addr);
            let mut segments = slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()).iter();
            let is_inside =
                segments.any(|it| it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz);
            *found = is_inside.then(|| text_of(file.dlpi_name));
            is_inside.into()
        }
    }
    let mut search: (usize, Option<String>) = (address, None);
    // SAFETY: `look` takes just such a pair.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut search).cast()) };
    search.1
}

/// # Safety
/// There is a `T` at that offset.
unsafe fn field<T>(start: *const u8, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { start.add(offset).cast::<T>().read_unaligned() }
}

/// The driver is not told how long code is, so that is read from the code itself.
///
/// # Safety
/// `start` is a fat binary, a cubin or PTX that the driver has accepted, and stays.
unsafe fn whole<'a>(start: *const u8) -> &'a [u8] {
    const NO_BITS: u32 = 8;
    // SAFETY: the caller's promise. The offsets are those of the fat binary's header and of 64-bit ELF.
    unsafe {
        let (short, long) = (|at| usize::from(field::<u16>(start, at)), |at| field::<u64>(start, at) as usize);
        let len = match field::<u32>(start, 0) {
            FAT_BINARY => short(6) + long(8),
            ELF => {
                let (segments, sections) = (long(32) + short(54) * short(56), long(40) + short(58) * short(60));
                let headers = (0..short(60)).map(|index| long(40) + index * short(58));
                // A section of shared memory has a size, but no bytes in the file.
                let stored = headers.filter(|&header| field::<u32>(start, header + 4) < NO_BITS);
                stored.map(|header| long(header + 24) + long(header + 32)).fold(segments.max(sections), usize::max)
            }
            _ => CStr::from_ptr(start.cast()).count_bytes(),
        };
        slice::from_raw_parts(start, len)
    }
}
