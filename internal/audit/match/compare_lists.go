package match

import (
	"slices"

	"consul-auditor/internal/spec"
)

// Fitted gives, by its place in the expected list, the place of an actual item that each placeholder stands for.
func (d *Difference) Fitted() map[int]int {
	if d.Wanted == nil || !slices.ContainsFunc(d.Wanted.Items, func(p spec.Pattern) bool { return !p.Known() }) {
		return nil
	}
	var fitted map[int]int
	taken := make([]bool, len(d.Actual.List))
	// Literal items have the first pick.
	for _, literal := range []bool{true, false} {
		for want, pattern := range d.Wanted.Items {
			if pattern.Known() != literal {
				continue
			}
			for have, text := range d.Actual.List {
				if taken[have] || !pattern.Match(text) {
					continue
				}
				taken[have] = true
				if !literal {
					if fitted == nil {
						fitted = map[int]int{}
					}
					fitted[want] = have
				}
				break
			}
		}
	}
	return fitted
}

// InOrder reports whether the live tags are the expected ones in their order, with others between if the list is open.
func InOrder(want *spec.Tags, live []string) bool {
	if !want.Open && len(live) != len(want.Items) {
		return false
	}
	next := 0
	for _, tag := range live {
		if next < len(want.Items) && want.Items[next].Match(tag) {
			next++
		}
	}
	return next == len(want.Items)
}

// Mismatches counts the items that are lacking or extra, whatever their order.
func Mismatches(want *spec.Tags, live []string) int {
	left := make(map[string]int, len(live))
	for _, tag := range live {
		left[tag]++
	}
	paired := 0
	var patterns []spec.Pattern
	for _, item := range want.Items {
		if !item.Known() {
			patterns = append(patterns, item)
		} else if left[item.String()] > 0 {
			left[item.String()]--
			paired++
		}
	}
	var rest []string
	for _, tag := range live {
		if left[tag] > 0 {
			left[tag]--
			rest = append(rest, tag)
		}
	}
	paired += pairs(len(patterns), len(rest), func(want, have int) bool { return patterns[want].Match(rest[have]) })
	if want.Open {
		return len(want.Items) - paired
	}
	return len(want.Items) + len(live) - 2*paired
}

// pairs gives the size of the largest one-to-one pairing of wanted with present things.
func pairs(wanted, present int, fits func(want, have int) bool) (paired int) {
	partner, triedBy := make([]int, present), make([]int, present)
	var place func(want, round int) bool
	place = func(want, round int) bool {
		for have := range present {
			if partner[have] == 0 && fits(want, have) {
				partner[have] = want + 1
				return true
			}
		}
		for have := range present {
			if triedBy[have] == round || partner[have] == 0 || !fits(want, have) {
				continue
			}
			triedBy[have] = round
			if place(partner[have]-1, round) {
				partner[have] = want + 1
				return true
			}
		}
		return false
	}
	for want := range wanted {
		if place(want, want+1) {
			paired++
		}
	}
	return paired
}

// PatternTexts gives each pattern as it is shown.
func PatternTexts(patterns []spec.Pattern) []string {
	texts := make([]string, len(patterns))
	for at, p := range patterns {
		texts[at] = p.String()
	}
	return texts
}
