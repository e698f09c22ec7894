// Package timetext reads times and durations as people write them, in flags, URLs and files.
package timetext

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ParseDuration is time.ParseDuration that also takes whole days, as in 30d, and nothing negative.
func ParseDuration(text string) (time.Duration, error) {
	scale, plain := time.Duration(1), text
	if days, ok := strings.CutSuffix(text, "d"); ok && len(days) < 6 && strings.Trim(days, "0123456789") == "" {
		scale, plain = 24, days+"h"
	}
	d, err := time.ParseDuration(plain)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90s, 15m, 2h or 30d", text)
	}
	return d * scale, nil
}

// ParseTime reads "now", a while ago, a date, a date and time, or a time of day, which means the latest such.
// Without a zone it is UTC, as are all times that the auditor prints. Of a range as it prints them, it gives the start.
func ParseTime(text string, now time.Time) (time.Time, error) {
	start, _, _ := strings.Cut(text, "..")
	at, _, err := parse(start, now)
	return at, err
}

// ParseEnd is ParseTime for the end of a stretch. A printed time stands for all of its second, so it gives the end of that.
func ParseEnd(text string, now time.Time) (time.Time, error) {
	if start, end, isRange := strings.Cut(text, ".."); isRange {
		from, _, err := parse(start, now)
		if err != nil {
			return from, err
		}
		// The end of a range leaves out the date that it shares with the start.
		return ParseEnd(end, from.Add(24*time.Hour-time.Second))
	}
	at, isWholeSecond, err := parse(text, now)
	if isWholeSecond {
		at = at.Add(time.Second - time.Nanosecond)
	}
	return at, err
}

func parse(text string, now time.Time) (at time.Time, isWholeSecond bool, err error) {
	text, _, _ = strings.Cut(text, " (") // A page shows the local time after UTC's.
	text = strings.TrimSuffix(strings.TrimSpace(text), " UTC")
	if text == "now" {
		return now, false, nil
	}
	if ago, err := ParseDuration(text); err == nil {
		return now.Add(-ago), false, nil
	}
	if at, err := time.Parse(time.DateOnly, text); err == nil {
		return at, false, nil
	}
	for _, clock := range []string{"15:04", "15:04:05", "15:04Z07:00", "15:04:05Z07:00"} {
		if at, isTime := parseWith(clock, text, now); isTime {
			return at, strings.Contains(clock, "05") && !strings.ContainsAny(text, ".,"), nil
		}
	}
	return time.Time{}, false, errors.New("give a while ago (2h, 7d), a time of day (14:05), a date (2027-01-02) or a time (2027-01-02T15:04:05Z)")
}

// parseWith tries a layout of the clock with each way to give the date.
func parseWith(clock, text string, now time.Time) (time.Time, bool) {
	for _, date := range []string{"2006-01-02T", "2006-01-02 "} {
		if at, err := time.Parse(date+clock, text); err == nil {
			return at, true
		}
	}
	// A chart leaves out the year.
	if at, err := time.Parse("Jan 2 "+clock, text); err == nil {
		years := now.Year()
		if at.AddDate(years, 0, 0).After(now) {
			years--
		}
		return at.AddDate(years, 0, 0), true
	}
	at, err := time.Parse(clock, text)
	return latestAt(at, now), err == nil
}

func latestAt(clock, now time.Time) time.Time {
	_, offset := clock.Zone()
	zone := time.FixedZone("", offset)
	year, month, day := now.In(zone).Date()
	at := time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone).UTC()
	if at.After(now) {
		return at.AddDate(0, 0, -1)
	}
	return at
}
