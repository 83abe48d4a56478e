use wave::prelude::*;

dims!(M, N);

#[wave]
fn kernel(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
    let mut pairs = [[sum(read(x), N), max(read(x), N)]];
    for (i, pair) in pairs.iter_mut().enumerate() {
        for _ in range(i, len(N)) {
            pair.reverse();
        }
    }
    write(pairs[0][0], out);
}

fn main() {
    let _ = kernel();
}
