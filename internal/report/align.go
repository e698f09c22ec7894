package report

import (
	"slices"
	"sort"
	"strings"
)

// markLists says of each item of two lists whether it was removed, added or moved.
// Moves are marked only where order is the sole difference: beside a missing tag, order may not even be checked.
func markLists(a, b []string) (left, right []style) {
	left, right = slices.Repeat([]style{removed}, len(a)), slices.Repeat([]style{added}, len(b))
	places := make(map[string][]int, len(b))
	for j, text := range b {
		places[text] = append(places[text], j)
	}
	partners := make([]int, len(a))
	for i, text := range a {
		if free := places[text]; len(free) > 0 {
			partners[i], places[text] = free[0], free[1:]
			left[i], right[free[0]] = plain, plain
		}
	}
	for i, text := range a {
		if left[i] != removed || !strings.Contains(text, "${") {
			continue
		}
		for j := range b {
			if right[j] == added && fits(text, b[j]) {
				partners[i], left[i], right[j] = j, plain, plain
				break
			}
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

// fits reports whether an expected tag with a ${placeholder} stands for the text, which is then no difference.
func fits(expected, text string) bool {
	known, rest, found := strings.Cut(expected, "${")
	text, ok := strings.CutPrefix(text, known)
	for ok && found {
		_, rest, _ = strings.Cut(rest, "}")
		if known, rest, found = strings.Cut(rest, "${"); !found {
			return strings.HasSuffix(text, known)
		}
		_, text, ok = strings.Cut(text, known)
	}
	return false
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
