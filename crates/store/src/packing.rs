//! How large a collection may grow and stay packed.

/// Each field is the Redis setting of a similar name, with the same default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub hash_entries: usize,
    pub hash_value: usize,
    pub set_entries: usize,
    pub set_value: usize,
    /// For a set of nothing but integers.
    pub set_integers: usize,
    pub sorted_set_entries: usize,
    pub sorted_set_value: usize,
    /// The most elements in a packed list or a chunk. If negative, -1 to -5 mean 4 to 64 KiB.
    pub list_size: i64,
    pub stream_node_entries: usize,
    pub stream_node_bytes: usize,
    pub hyperloglog_sparse_bytes: usize,
}

impl Default for Packing {
    fn default() -> Packing {
        Packing {
            hash_entries: 512,
            hash_value: 64,
            set_entries: 128,
            set_value: 64,
            set_integers: 512,
            sorted_set_entries: 128,
            sorted_set_value: 64,
            list_size: -2,
            stream_node_entries: 100,
            stream_node_bytes: 4096,
            hyperloglog_sparse_bytes: 3000,
        }
    }
}

impl Packing {
    /// The form in which it is told to another process.
    pub fn to_numbers(self) -> [i64; 11] {
        let mut numbers = [self.list_size; 11];
        numbers.iter_mut().zip({ self }.sizes()).for_each(|(number, size)| *number = *size as i64);
        numbers
    }

    pub fn from_numbers(numbers: [i64; 11]) -> Packing {
        let mut packing = Packing { list_size: numbers[10], ..Packing::default() };
        packing.sizes().into_iter().zip(numbers).for_each(|(size, number)| *size = number as usize);
        packing
    }

    fn sizes(&mut self) -> [&mut usize; 10] {
        [
            &mut self.hash_entries,
            &mut self.hash_value,
            &mut self.set_entries,
            &mut self.set_value,
            &mut self.set_integers,
            &mut self.sorted_set_entries,
            &mut self.sorted_set_value,
            &mut self.stream_node_entries,
            &mut self.stream_node_bytes,
            &mut self.hyperloglog_sparse_bytes,
        ]
    }
}
