// An inlined method, called from a function in a module.
extern "C" {
    fn malloc(size: usize) -> *mut u8;
}

mod shop {
    pub struct Shelf;

    impl Shelf {
        #[inline(always)]
        fn fill(&self) -> usize {
            unsafe { crate::malloc(2001) as usize } // at: fill
        }
    }

    #[inline(never)]
    pub fn open() -> usize {
        Shelf.fill() + 1 // at: open
    }
}

fn main() {
    println!("{}", shop::open());
}
