use wave::prelude::*;

dims!(M, N);

#[wave]
fn kernel(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
    let mut pair = ([sum(read(x), N), max(read(x), N)], 2_usize);
    if len(N).gt(1) {
        pair.0.reverse();
    }
    write(pair.0[0] * pair.1, out);
}

fn main() {
    let _ = kernel();
}
