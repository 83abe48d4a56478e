//! What the cache on disk counts as the same code, and what it does with files that are not whole.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use wave_core::compiled::Variant;
use wave_core::facts::{DimFacts, Facts};
use wave_core::ir::{Block, Dim, Kernel, Op, OpKind, Signature, Value};
use wave_core::tiling::Tiling;
use wave_core::{DType, Literal, Target};
use wave_runtime::Specialised;
use wave_runtime::store::Cache;

const CODE_BYTES: usize = 10_000;

fn request(constant: f64) -> Specialised {
    let location = std::panic::Location::caller();
    let signature =
        Signature { name: "k".into(), dims: vec![], params: vec![], equations: vec![], assumptions: vec![] };
    let op = Op { kind: OpKind::Const(Literal::from_f64(DType::F64, constant)), results: vec![Value(0)], location };
    let body = Block { ops: vec![op], ..Block::default() };
    Specialised {
        kernel: Arc::new(Kernel { body, ..Kernel::empty(signature, location) }),
        settings: Default::default(),
        tiling: Tiling::default(),
        facts: Facts { dims: vec![], params: vec![] },
        target: Target::Gfx942,
        lengths: vec![],
        compute_units: None,
    }
}

/// Whether the cache had to compile. Either way the code must be right.
fn compiles(cache: &Cache, build: &str, request: &Specialised) -> bool {
    let code = format!("{build} {:?}", request.kernel).into_bytes().into_iter().cycle().take(CODE_BYTES).collect();
    let variant = Variant { facts: request.facts.clone(), tiles: vec![], code, workspace: vec![], dispatches: vec![] };
    let compiled = Cell::new(false);
    let found = cache.obtain(build, request, || {
        compiled.set(true);
        Ok(variant.clone())
    });
    assert!(found.unwrap() == variant);
    compiled.get()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("code")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn age(path: &Path, hours: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
}

#[test]
fn any_change_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path(), 1 << 20);
    let changes: [fn(&mut Specialised); 8] = [
        |_| {},
        |it| *it = request(-0.0),
        |it| *it = request(f64::from_bits(1)),
        |it| it.settings.stages = Some(2),
        |it| it.settings.schedule = Some(false),
        |it| it.tiling.split = Some((Dim(0), 2)),
        |it| it.facts.dims.push(DimFacts::Exactly(1)),
        |it| it.target = Target::Gfx950,
    ];
    for first_time in [true, false] {
        for (i, change) in changes.iter().enumerate() {
            let mut changed = request(0.0);
            change(&mut changed);
            assert_eq!(compiles(&cache, "one", &changed), first_time, "change {i}");
        }
        assert_eq!(compiles(&cache, "another build", &request(0.0)), first_time);
    }
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path(), 1 << 20);
    compiles(&cache, "", &request(1.0));
    let another = fs::read(&files(folder.path())[0]).unwrap();
    cache.shrink_to(0).unwrap();
    compiles(&cache, "", &request(0.0));
    let path = files(folder.path()).remove(0);
    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for bytes in [vec![], whole[..whole.len() / 2].to_vec(), vec![0; whole.len()], flipped(8), flipped(5000), another] {
        fs::write(&path, bytes).unwrap();
        assert!(compiles(&cache, "", &request(0.0)));
        assert!(!compiles(&cache, "", &request(0.0)));
    }
    File::options().write(true).open(&path).unwrap().set_len(64 << 30).unwrap();
    assert!(compiles(&cache, "", &request(0.0)) && fs::read(&path).unwrap() == whole);
}

#[test]
fn the_least_recently_used_go_first() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path(), CODE_BYTES as u64 * 5 / 2);
    assert!(compiles(&cache, "", &request(1.0)) && compiles(&cache, "", &request(2.0)));
    files(folder.path()).iter().for_each(|path| age(path, 1));
    let [notes, abandoned, in_progress] = ["notes.code", ".wave-old", ".wave-new"].map(|name| {
        let path = folder.path().join("code").join(name);
        fs::write(&path, [0; CODE_BYTES]).map(|()| path).unwrap()
    });
    [&notes, &abandoned].into_iter().for_each(|path| age(path, 9));
    assert!(!compiles(&cache, "", &request(1.0)) && compiles(&cache, "", &request(3.0)));
    assert_eq!(
        (cache.usage().entries, notes.exists(), abandoned.exists(), in_progress.exists()),
        (2, true, false, true)
    );
    assert!(!compiles(&cache, "", &request(1.0)) && compiles(&cache, "", &request(2.0)));
}

#[test]
fn writers_readers_and_evictions_may_race() {
    let folder = tempfile::tempdir().unwrap();
    let misses = |thread: u32| {
        let cache = Cache::new(folder.path(), CODE_BYTES as u64 * 7 / 2);
        (0..100).filter(|i| compiles(&cache, "", &request(((i / 4 + thread) % 5).into()))).count()
    };
    let misses: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|thread| scope.spawn(move || misses(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!((5..600).contains(&misses) && files(folder.path()).len() <= 3, "{misses} misses");
}
