//! A block of a device's memory, which the tensors that view it share.

use crate::device::Block;
use crate::launch::refuse_in_capture;
use crate::order::{Users, follow, in_order};
use crate::{Device, limits};
use memmap2::{MmapOptions, MmapRaw};
use parking_lot::{Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, Ordering};
use wave_core::{Error, Result};

/// Bytes on a device. On the emulator and the reference device, the address is the host's.
pub(crate) struct Allocation {
    pub device: Device,
    pub address: u64,
    pub bytes: usize,
    owner: Owner,
    /// Held while the host touches the bytes, or queues work on them.
    users: Mutex<Users>,
    /// Whether work that `users` does not know of may use it.
    is_exposed: AtomicBool,
}

enum Owner {
    Host { _pages: MmapRaw },
    Pool(Block),
    Caller,
}

impl Allocation {
    /// At an address that is valid even if there are no bytes. On the host they are zeros, and a page costs nothing until it
    /// is used. On a GPU they may hold anything.
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        if let Some(resources) = device.resources() {
            let block = resources.take(bytes.max(1), device.stream())?;
            let allocation = Self::of(device, block.address, bytes, Owner::Pool(block));
            // The block's earlier work counts as a write.
            return in_order(device, [(&allocation, true)], || Ok(())).map(|()| allocation);
        }
        if bytes as u64 > limits::HOST_TENSOR.bytes {
            return Err(Error::new(format!("cannot allocate {bytes} bytes: {}", limits::HOST_TENSOR)));
        }
        let pages = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
        let pages = pages.map_err(|why| Error::new(format!("cannot allocate {bytes} bytes: {why}")).shortage())?;
        let pages = MmapRaw::from(pages);
        Ok(Self::of(device, pages.as_mut_ptr() as u64, bytes, Owner::Host { _pages: pages }))
    }

    /// # Safety
    /// As for [`AnyTensor::from_raw`](crate::AnyTensor::from_raw).
    pub unsafe fn borrowed(device: &Device, address: u64, bytes: usize) -> Self {
        // An empty tensor of another library may have no address, and a slice needs one.
        let address = if address == 0 && device.gpu().is_none() { 256 } else { address };
        Self::of(device, address, bytes, Owner::Caller)
    }

    fn of(device: &Device, address: u64, bytes: usize, owner: Owner) -> Self {
        Self { device: device.clone(), address, bytes, owner, users: Mutex::default(), is_exposed: false.into() }
    }

    /// Keeps other threads of the host away from the bytes.
    pub fn lock(&self) -> MutexGuard<'_, Users> {
        self.users.lock()
    }

    /// Makes dropping this wait for the whole GPU.
    pub fn expose(&self) {
        self.is_exposed.store(true, Ordering::Relaxed);
    }

    pub fn at(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset + bytes <= self.bytes, "a view lies within its allocation");
        self.address + offset as u64
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        refuse_in_capture("copy a tensor to the host")?;
        let (address, stream) = (self.at(offset, into.len()), self.device.stream());
        // SAFETY: the range is ours, and locked on the host.
        in_order(&self.device, [(self, false)], || unsafe {
            let Some(gpu) = self.device.gpu() else {
                std::ptr::copy_nonoverlapping(address as *const u8, into.as_mut_ptr(), into.len());
                return Ok(());
            };
            gpu.download(address, into, stream)
        })
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        refuse_in_capture("copy to a tensor from the host")?;
        let (address, stream) = (self.at(offset, from.len()), self.device.stream());
        // SAFETY: the range is ours, and locked on the host. `from` outlives the wait.
        in_order(&self.device, [(self, true)], || unsafe {
            let Some(gpu) = self.device.gpu() else {
                std::ptr::copy_nonoverlapping(from.as_ptr(), address as *mut u8, from.len());
                return Ok(());
            };
            gpu.start_upload(address, from.as_ptr(), from.len(), stream).and_then(|()| gpu.synchronize(stream))
        })
    }

    pub fn zero(&self, offset: usize, bytes: usize) -> Result<()> {
        if !self.device.is_gpu() {
            limits::check_memory("a tensor that is cleared", bytes as u64)?;
        }
        let address = self.at(offset, bytes);
        // SAFETY: the range is ours, and locked on the host.
        in_order(&self.device, [(self, true)], || unsafe {
            match self.device.gpu() {
                Some(gpu) if bytes > 0 => return gpu.zero(address, bytes, self.device.stream()),
                Some(_) => {}
                None => std::ptr::write_bytes(address as *mut u8, 0, bytes),
            }
            Ok(())
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (Owner::Pool(block), Some(resources)) = (&self.owner, self.device.resources()) else { return };
        let stream = self.device.stream();
        let is_ordered = !*self.is_exposed.get_mut()
            && follow(resources, self.users.get_mut().conflicts(stream, true), stream).is_ok();
        // SAFETY: the block is from `take`, and no tensor refers to it any more. `free` waits for all work.
        unsafe {
            match is_ordered {
                true => resources.give_back(*block, stream),
                false => resources.gpu.free(block.address),
            }
        }
    }
}
