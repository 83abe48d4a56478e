use wave::prelude::*;

dims!(M);

fn spawn(_: impl FnOnce() + Send) {}

#[wave]
fn kernel(out: &mut Memory<(M,), f32>) {
    spawn(move || write(1.0, out));
}

fn main() {
    let _ = kernel();
}
