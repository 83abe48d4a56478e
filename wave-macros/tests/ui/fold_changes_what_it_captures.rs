use wave::prelude::*;

dims!(M, N);

#[wave]
fn kernel(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
    let mut pair = [sum(read(x), N), max(read(x), N)];
    fold(range(0, len(N)), (), |(), _| pair.reverse());
    write(pair[0], out);
}

fn main() {
    let _ = kernel();
}
