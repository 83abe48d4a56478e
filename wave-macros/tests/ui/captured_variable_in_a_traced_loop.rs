use wave::prelude::*;

dims!(M, N);

#[wave]
fn kernel(x: &Memory<(M, N), f32>, out: &mut Memory<(M,), f32>) {
    let mut pair = [sum(read(x), N), max(read(x), N)];
    (0..2).for_each(|start| {
        for _ in range(start, len(N)) {
            pair.reverse();
        }
    });
    write(pair[0], out);
}

fn main() {
    let _ = kernel();
}
