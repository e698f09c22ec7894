package report

import (
	"slices"
	"sort"
)

// markLists says of each item of two lists whether it was removed, added or moved.
// Moves are marked only where order is the sole difference: beside a missing tag, order may not even be checked.
func markLists(a, b []string, fitted map[int]int) (left, right []style) {
	left = slices.Repeat([]style{removed}, len(a))
	right = slices.Repeat([]style{added}, len(b))
	partners := make([]int, len(a))
	pair := func(i, j int) {
		partners[i] = j
		left[i] = plain
		right[j] = plain
	}
	for i, j := range fitted {
		if i < len(a) && j < len(b) {
			pair(i, j)
		}
	}
	places := make(map[string][]int, len(b))
	for j, text := range b {
		if right[j] == added {
			places[text] = append(places[text], j)
		}
	}
	for i, text := range a {
		if free := places[text]; len(free) > 0 && left[i] == removed {
			pair(i, free[0])
			places[text] = free[1:]
		}
	}
	if slices.Contains(left, removed) || slices.Contains(right, added) {
		return left, right
	}
	for i, stays := range longestRise(partners) {
		if !stays {
			left[i], right[partners[i]] = moved, moved
		}
	}
	return left, right
}

// longestRise picks a longest increasing subsequence: the most items that can be said to have kept their place.
func longestRise(values []int) []bool {
	var ends []int // ends[n] is where the best run of n+1 values ends.
	previous := make([]int, len(values))
	last := -1
	for i, v := range values {
		n := sort.Search(len(ends), func(k int) bool { return values[ends[k]] >= v })
		if previous[i] = -1; n > 0 {
			previous[i] = ends[n-1]
		}
		if n == len(ends) {
			ends, last = append(ends, i), i
		}
		ends[n] = i
	}
	picked := make([]bool, len(values))
	for i := last; i >= 0; i = previous[i] {
		picked[i] = true
	}
	return picked
}
