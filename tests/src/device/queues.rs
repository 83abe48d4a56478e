//! Wave's own streams, events, graphs and queued copies, and the reuse of dropped memory.

use super::numbers::{expect, poisoned};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;
use wave_kernels::gemm::{K, gemm};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        streams_keep_the_order_of_the_calls,
        an_event_ends_the_work_before_it,
        dropped_memory_is_not_reused_too_soon,
        queued_copies,
        wrong_queued_copies,
        a_graph_runs_only_when_launched,
        a_graph_keeps_its_tensors_and_code,
        a_graph_clears_again,
        a_graph_has_a_workspace,
        what_a_capture_refuses,
        threads_take_turns_on_streams,
    ];
    all.push(Case::new("making_and_dropping_do_not_wait", making_and_dropping_do_not_wait).on_streams());
    all
}

dims!(N);
const LENGTH: usize = 300;

/// It is not the same in another order.
#[wave]
fn step(by: &Memory<(N,), i32>, x: &mut Memory<(N,), i32>) {
    write(read(x) * 3 + read(by), x);
}

#[wave]
fn copy(from: &Memory<(N,), i32>, to: &mut Memory<(N,), i32>) {
    write(read(from), to);
}

fn filled(device: &Device, value: i32) -> wave::Result<Tensor<i32>> {
    Tensor::from_slice(device, &[LENGTH], &[value; LENGTH])
}

fn expect_all(what: &str, x: &Tensor<i32>, value: i32) -> Outcome {
    expect(what, x, [f64::from(value); LENGTH])
}

/// Reads after writes, writes after reads, and writes after writes.
fn streams_keep_the_order_of_the_calls(device: &Device) -> Outcome {
    let (streams, step, copy) = ([device.new_stream()?, device.new_stream()?, device.clone()], step(), copy());
    let (mut x, mut seen) = (filled(device, 0)?, Vec::new());
    let terms = (1..=6).map(|term| filled(device, term)).collect::<wave::Result<Vec<_>>>()?;
    for (i, by) in terms.iter().enumerate() {
        step.launch(&streams[i % 3], (by, &mut x))?;
        seen.push(Tensor::zeros(&streams[(i + 1) % 3], &[LENGTH])?);
        copy.launch(&streams[(i + 2) % 3], (&x, &mut seen[i]))?;
    }
    expect_all("x", &x, 543)?;
    seen.iter().zip([1, 5, 18, 58, 179, 543]).try_for_each(|(copy, value)| expect_all("a copy", copy, value))
}

fn an_event_ends_the_work_before_it(device: &Device) -> Outcome {
    let (first, second) = (device.new_stream()?, device.new_stream()?);
    let (by, mut x) = (filled(device, 1)?, filled(device, 1)?);
    step().launch(&first, (&by, &mut x))?;
    let (download, event) = (x.start_download(&first)?, first.record()?);
    second.wait_for(&event)?;
    second.record()?.synchronize()?;
    ensure!(event.is_reached()? && download.is_done()?, "the second stream did not wait for the first");
    ensure!(download.wait()? == [4; LENGTH], "the download is wrong");
    Ok(Device::reference().wait_for(&event)?)
}

/// Another stream still reads the memory when it is dropped, and a new tensor of that size is made at once.
fn dropped_memory_is_not_reused_too_soon(device: &Device) -> Outcome {
    let (owner, reader) = (device.new_stream()?, device.new_stream()?);
    let (x, mut out) = (filled(&owner, 7)?, filled(&reader, 0)?);
    copy().launch(&reader, (&x, &mut out))?;
    drop(x);
    expect_all("new zeros", &Tensor::zeros(&owner, &[LENGTH])?, 0)?;
    expect_all("the copy", &out, 7)
}

/// Clearing 200 GiB takes a GPU some 70 ms, and the stand-in for HIP runs nothing until the host waits.
fn making_and_dropping_do_not_wait(device: &Device) -> Outcome {
    let churn = || Tensor::<i32>::zeros(device, &[LENGTH]).map(drop);
    let mut large = Tensor::<u8>::zeros(device, &[1 << 30])?;
    churn()?;
    (0..200).try_for_each(|_| large.clear())?;
    let event = device.record()?;
    (0..10).try_for_each(|_| churn())?;
    ensure!(!event.is_reached()?, "making or dropping a tensor has waited");
    Ok(())
}

fn queued_copies(device: &Device) -> Outcome {
    let (copier, mut x, mut total) = (device.new_stream()?, filled(device, -1)?, filled(device, 0)?);
    let (step, mut downloads) = (step(), Vec::new());
    for term in 1..=4 {
        x.start_upload(&copier, &vec![term; LENGTH])?;
        step.launch(device, (&x, &mut total))?;
        drop(total.start_download(&copier)?);
        downloads.push(total.slice(0, 5..LENGTH)?.start_download(&copier)?);
    }
    for (download, value) in downloads.into_iter().zip([1, 5, 18, 58]).rev() {
        ensure!(download.wait()? == [value; LENGTH - 5], "a download does not hold {value}");
    }
    ensure!(x.slice(0, 0..0)?.start_download(device)?.wait()?.is_empty(), "an empty download has elements");
    Ok(())
}

fn wrong_queued_copies(device: &Device) -> Outcome {
    let mut x = filled(device, 1)?;
    refused(x.start_upload(device, &[1, 2]), &["has 300 elements, and 2 were given"])?;
    refused(x.strided(0, &[10], &[2])?.start_download(device), &["needs a contiguous tensor"])?;
    refused(x.start_download(&another(device)), &["cannot copy"])?;
    expect_all("x", &x, 1)
}

fn another(device: &Device) -> Device {
    if device.name() == "reference" { Device::simulator(Target::Sm90a) } else { Device::reference() }
}

fn a_graph_runs_only_when_launched(device: &Device) -> Outcome {
    let (step, mut by, mut x) = (step(), filled(device, 1)?, filled(device, 0)?);
    let graph = device.capture(|| (0..2).try_for_each(|_| step.launch(device, (&by, &mut x))))?;
    expect_all("x before a launch", &x, 0)?;
    graph.launch(&device.new_stream()?)?;
    by.copy_from_slice(&[2; LENGTH])?;
    graph.launch(&device.new_stream()?)?;
    expect_all("x", &x, 44)?;
    refused(graph.launch(&another(device)), &["the graph is for"])?;
    Ok(device.capture(|| Ok(()))?.launch(device)?)
}

fn a_graph_keeps_its_tensors_and_code(device: &Device) -> Outcome {
    let (by, mut x) = (filled(device, 5)?, filled(device, 1)?);
    let graph = device.capture(|| step().launch(device, (&by, &mut x)))?;
    drop(by);
    let _in_its_place = filled(device, -1)?;
    graph.launch(device)?;
    drop(graph);
    expect_all("x", &x, 8)
}

fn a_graph_clears_again(device: &Device) -> Outcome {
    let (step, by, mut x) = (step(), filled(device, 2)?, filled(device, 9)?);
    let graph = device.capture(|| {
        let mut own = Tensor::zeros(device, &[LENGTH])?;
        step.launch(device, (&by, &mut own))?;
        x.clear()?;
        step.launch(device, (&own, &mut x))
    })?;
    expect_all("x before a launch", &x, 9)?;
    (0..3).try_for_each(|_| graph.launch(device))?;
    expect_all("x", &x, 2)
}

fn a_graph_has_a_workspace(device: &Device) -> Outcome {
    let split = gemm::<f16, f32>().with(Constraints::new().split(K, 2));
    let ones = Tensor::from_slice(device, &[70, 520], &[f16::ONE; 70 * 520])?;
    let (few, mut small, mut large) = (ones.slice(0, 0..3)?, poisoned(device, &[3, 3])?, poisoned(device, &[70, 70])?);
    let graph = device.capture(|| {
        split.launch(device, (&few, &few, &mut small))?;
        split.launch(device, (&ones, &ones, &mut large))
    })?;
    [device.new_stream()?, device.new_stream()?].iter().try_for_each(|stream| graph.launch(stream))?;
    expect("the small product", &small, [520.0; 9])?;
    expect("the large product", &large, [520.0; 4900])
}

/// Each failure, and a panic, ends the capture.
fn what_a_capture_refuses(device: &Device) -> Outcome {
    let (mut x, other, graph) = (filled(device, 1)?, another(device), device.capture(|| Ok(()))?);
    let (by, mut elsewhere) = (filled(&other, 1)?, filled(&other, 1)?);
    let in_capture = "while a graph is captured";
    refused(device.capture(|| x.to_vec().map(drop)), &["copy a tensor to the host", in_capture])?;
    refused(device.capture(|| x.copy_from_slice(&[2; LENGTH])), &["from the host", in_capture])?;
    refused(device.capture(|| x.start_download(device).map(drop)), &[in_capture])?;
    refused(device.capture(|| device.synchronize()), &["wait for the device", in_capture])?;
    refused(device.capture(|| device.record().map(drop)), &["record an event", in_capture])?;
    refused(device.capture(|| graph.launch(device)), &["launch a graph", in_capture])?;
    refused(device.capture(|| device.capture(|| Ok(())).map(drop)), &["another graph", in_capture])?;
    refused(device.capture(|| step().launch(&other, (&by, &mut elsewhere))), &["a graph is for one device"])?;
    let unwind = || device.capture(|| std::panic::resume_unwind(Box::new(())));
    ensure!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind)).is_err(), "the panic was lost");
    expect_all("x", &x, 1)
}

/// Two launches that overlapped would lose a step.
fn threads_take_turns_on_streams(device: &Device) -> Outcome {
    let (step, by, x) = (step(), filled(device, 1)?, filled(device, 0)?);
    let work = || -> wave::Result<()> {
        let (stream, mut view) = (device.new_stream()?, x.slice(0, 0..LENGTH)?);
        step.launch(&stream, (&by, &mut view))?;
        device.capture(|| step.launch(&stream, (&by, &mut view)))?.launch(&stream)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| -> Outcome { Ok(thread.join().map_err(|_| "a thread panicked")??) })
    })?;
    expect_all("x", &x, (3i32.pow(8) - 1) / 2)
}
