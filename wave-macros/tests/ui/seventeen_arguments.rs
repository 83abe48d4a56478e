use wave::prelude::*;

dims!(M);

#[wave]
fn kernel(a: f32, b: f32, c: f32, d: f32, e: f32, f: f32, g: f32, h: f32, i: f32, j: f32, k: f32, l: f32, m: f32, n: f32, o: f32, q: f32, out: &mut Memory<(M,), f32>) {
    write(a + q, out);
}

fn main() {
    let _ = kernel();
}
