// Allocates through Rust's standard library, on two threads. Each chain has a size of its own.
use std::collections::BTreeMap;

#[inline(never)]
fn make_label(number: usize) -> Vec<u8> {
    vec![number as u8 | 1; 3001]
}

#[inline(never)]
fn fill_shelf() -> usize {
    let mut shelf = BTreeMap::new();
    for number in 0..1000 {
        shelf.insert(format!("item {}", number), make_label(number));
    }
    shelf.len()
}

fn main() {
    let helper = std::thread::spawn(fill_shelf);
    assert_eq!(fill_shelf() + helper.join().unwrap(), 2000);
}
