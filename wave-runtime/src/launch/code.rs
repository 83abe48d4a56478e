//! Compiled variants, kept for the whole process, with their code as each device has loaded it.

use super::{Compiler, Specialised};
use crate::device::gpu::Module;
use crate::device::{Device, Engine, Place};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use wave_core::compiled::Variant;
use wave_core::constraints::Settings;
use wave_core::facts::Facts;
use wave_core::tiling::Tiling;
use wave_core::{Error, Result, Target};
use wave_emulator::CodeObject;

/// Past this many variants the cache starts again. A kernel keeps those that it has launched.
pub(super) const CAPACITY: usize = 1024;

pub(super) struct Code {
    pub variant: Variant,
    /// Whether the adviser has seen it.
    pub is_judged: AtomicBool,
    loaded: Mutex<Vec<(Place, Arc<Loaded>)>>,
}

pub(super) enum Loaded {
    Emulator(CodeObject),
    Gpu(Box<dyn Module>),
}

/// The IR as text, and the rest of [`Specialised`].
type Key = (Arc<str>, Settings, Tiling, Facts, Target);
/// It is locked while its variant compiles.
type Slot = Arc<Mutex<Option<Arc<Code>>>>;

impl Code {
    pub fn new(variant: Variant) -> Arc<Self> {
        Arc::new(Self { variant, is_judged: false.into(), loaded: Mutex::default() })
    }

    /// Compiles `request`, unless this process has. `ir` stands for its kernel. Threads that ask for different
    /// variants compile at the same time. A failure is not kept, since its cause may pass.
    pub fn obtain(ir: Arc<str>, request: &Specialised, compiler: Compiler) -> Result<Arc<Self>> {
        static CACHE: LazyLock<Mutex<HashMap<Key, Slot>>> = LazyLock::new(Mutex::default);
        let Specialised { settings, tiling, facts, target, .. } = request;
        let key = (ir, settings.clone(), tiling.clone(), facts.clone(), *target);
        let mut cache = CACHE.lock();
        let evicted = (cache.len() >= CAPACITY).then(|| std::mem::take(&mut *cache));
        let slot = cache.entry(key).or_default().clone();
        // Unloading code waits for the GPU, so the lock goes first.
        drop((cache, evicted));
        let mut slot = slot.lock();
        match &*slot {
            Some(code) => Ok(code.clone()),
            None => Ok(slot.insert(Self::new(compiler(request)?)).clone()),
        }
    }

    /// The code on `device`, which is not the reference device.
    pub fn load(&self, device: &Device) -> Result<Arc<Loaded>> {
        let mut loaded = self.loaded.lock();
        if let Some((_, code)) = loaded.iter().find(|entry| entry.0 == device.place()) {
            return Ok(code.clone());
        }
        let code = Arc::new(match device.engine() {
            Engine::Gpu(resources) => Loaded::Gpu(resources.gpu.clone().load(&self.variant)?),
            _ => Loaded::Emulator(CodeObject::load(&self.variant.code).map_err(|why| Error::new(why.to_string()))?),
        });
        loaded.push((device.place(), code.clone()));
        Ok(code)
    }
}
