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
// Without a zone it is UTC, as are all times that the auditor prints.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if text == "now" {
		return now, nil
	}
	if ago, err := ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	if at, err := time.Parse(time.DateOnly, text); err == nil {
		return at, nil
	}
	for _, clock := range []string{"15:04", "15:04:05", "15:04Z07:00", "15:04:05Z07:00"} {
		for _, date := range []string{"2006-01-02T", "2006-01-02 "} {
			if at, err := time.Parse(date+clock, text); err == nil {
				return at, nil
			}
		}
		if at, err := time.Parse(clock, text); err == nil {
			return latestAt(at, now), nil
		}
	}
	return time.Time{}, errors.New("give a while ago (2h, 7d), a time of day (14:05), a date (2027-01-02) or a time (2027-01-02T15:04:05Z)")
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
