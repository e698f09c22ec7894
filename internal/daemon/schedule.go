package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/timetext"

	"github.com/robfig/cron/v3"
)

var (
	zonePrefix = regexp.MustCompile(`^(?:CRON_)?TZ=(\S*)\s*`)
	// endsOnSunday matches a weekday, or a range of them with any step, that ends in a form of Sunday which the library lacks.
	endsOnSunday = regexp.MustCompile(`^(?:(?:([0-7]|[a-z]{3})-)?7|([1-6]|mon|tue|wed|thu|fri|sat)-sun)(?:/([1-9]))?$`)
	weekdays     = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
)

// cronFields has the number of values of each field.
var cronFields = []struct {
	name   string
	values int
}{{"minute", 60}, {"hour", 24}, {"day", 31}, {"month", 12}, {"weekday", 7}}

// ParseSchedule reads a cron expression, which is in UTC unless it starts with CRON_TZ=ZONE.
// It refuses one that would never fire, or fire without pause.
func ParseSchedule(text string) (cron.Schedule, error) {
	schedule, err := parseSchedule(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", text, err)
	}
	return schedule, nil
}

func parseSchedule(text string) (cron.Schedule, error) {
	zone := "UTC"
	if match := zonePrefix.FindStringSubmatch(text); match != nil {
		zone, text = match[1], text[len(match[0]):]
	}
	fields := strings.Fields(text)
	switch {
	case len(fields) == 0 || zone == "":
		return nil, errors.New(`give five fields, as in "*/15 * * * *", or "@every 15m"`)
	case len(fields) == 2 && fields[0] == "@every":
		every, err := timetext.ParseDuration(fields[1])
		if err != nil {
			return nil, err
		}
		if every < time.Second {
			return nil, errors.New("the interval must be at least 1s")
		}
		fields[1] = every.String()
	case len(fields) == len(cronFields):
		if err := checkSteps(fields); err != nil {
			return nil, err
		}
		fields[4] = withSundayAsZero(fields[4])
	}
	schedule, err := cron.ParseStandard("CRON_TZ=" + zone + " " + strings.Join(fields, " "))
	if err == nil && schedule.Next(time.Now()).IsZero() {
		err = errors.New("no date ever matches it")
	}
	return schedule, err
}

// checkSteps refuses a step that is longer than its field. Cron would fire */90 each hour, and not each 90 minutes.
func checkSteps(fields []string) error {
	for at, field := range fields {
		for item := range strings.SplitSeq(field, ",") {
			_, text, _ := strings.Cut(item, "/")
			if step, _ := strconv.Atoi(text); step > cronFields[at].values {
				return fmt.Errorf(`a step of %d does not fit in the %s field; use an interval, as in "@every 90m"`,
					step, cronFields[at].name)
			}
		}
	}
	return nil
}

// withSundayAsZero writes out the ranges that end in 7 or "sun", as crontab takes them.
func withSundayAsZero(field string) string {
	const sunday = 7
	var items []string
	for item := range strings.SplitSeq(strings.ToLower(field), ",") {
		match := endsOnSunday.FindStringSubmatch(item)
		if match == nil {
			items = append(items, item)
			continue
		}
		start := cmp.Or(match[1], match[2], "7")
		first, err := strconv.Atoi(start)
		if err != nil {
			first = slices.Index(weekdays, start)
		}
		step, _ := strconv.Atoi(match[3])
		// An unknown name comes out as -1, which the library refuses.
		for day := first; day <= sunday; day += max(step, 1) {
			items = append(items, strconv.Itoa(day%sunday))
		}
	}
	return strings.Join(items, ",")
}
