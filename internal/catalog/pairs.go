package catalog

import "iter"

// Pairs walks two sorted lists side by side. Where only one has an item, the other's is nil.
func Pairs[T any](a, b []T, compare func(T, T) int) iter.Seq2[*T, *T] {
	return func(yield func(*T, *T) bool) {
		for i, j := 0, 0; i < len(a) || j < len(b); {
			var first, second *T
			order := (len(b) - j) - (len(a) - i)
			if i < len(a) && j < len(b) {
				order = compare(a[i], b[j])
			}
			if order <= 0 {
				first = &a[i]
				i++
			}
			if order >= 0 {
				second = &b[j]
				j++
			}
			if !yield(first, second) {
				return
			}
		}
	}
}
