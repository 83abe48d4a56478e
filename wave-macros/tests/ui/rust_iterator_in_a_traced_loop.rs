use wave::prelude::*;

dims!(M, N);

#[wave]
fn kernel(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
    let mut factors = [1.0, 2.0].into_iter();
    for _ in reduction(N) {
        atomic_add(sum(read(x), N) * factors.next().unwrap_or(0.0_f32), out);
    }
}

fn main() {
    let _ = kernel();
}
