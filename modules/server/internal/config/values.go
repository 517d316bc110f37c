package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
)

// A value parses text from any source into one field.
type value struct {
	kind     string // for the help text
	isSwitch bool   // as a flag it takes no argument
	isList   bool   // in a file it may be a sequence
	// zeroIsDefault makes 0 mean the default, as it does in etcd.
	zeroIsDefault bool
	set           func(text string) error
}

func parsed[T any](field *T, kind string, parse func(string) (T, error)) value {
	return value{kind: kind, set: func(text string) error {
		result, err := parse(text)
		if err == nil || isAdjustment(err) {
			*field = result
		}
		return err
	}}
}

// An adjustment is the error of a value that etcd takes, and in whose place Rung has
// taken another. It is only a warning.
type adjustment struct{ given, taken, why string }

func (a adjustment) Error() string {
	return fmt.Sprintf("%s is taken as %s, %s", a.given, a.taken, a.why)
}

func isAdjustment(err error) bool { return errors.As(err, new(adjustment)) }

func orDefault(v value) value {
	v.zeroIsDefault = true
	return v
}

func verbatim(text string) (string, error) { return text, nil }

func text(field *string) value { return parsed(field, "text", verbatim) }

func boolean(field *bool) value {
	v := parsed(field, "", parseBool)
	v.isSwitch = true
	return v
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "1", "yes", "y", "on":
		return true, nil
	case "false", "f", "0", "no", "n", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func choice[T ~string](field *T, choices ...T) value {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	return parsed(field, strings.Join(names, "|"), func(text string) (T, error) {
		if chosen := T(strings.ToLower(text)); slices.Contains(choices, chosen) {
			return chosen, nil
		}
		return "", fmt.Errorf("%q is not allowed; use %s", text, strings.Join(names, " or "))
	})
}

type integer interface {
	int | int64 | uint32 | uint64
}

// decimal matches 1000, 1_000 and 8.589934592e+09, which is how Helm prints a
// large number. It leaves out 1.000 and 1,000, which read differently from
// country to country, and 0100, which etcd takes for octal.
var decimal = regexp.MustCompile(`^[+-]?(0|[1-9](_?[0-9]){0,30})(\.0{1,2}|(\.[0-9]{1,30})?[eE]\+?[0-9]{1,2})?$`)

func parseInteger(text string) (int64, error) {
	if decimal.MatchString(text) {
		exact, ok := new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
		if ok && exact.IsInt() {
			if !exact.Num().IsInt64() {
				return 0, fmt.Errorf("%s is too large", text)
			}
			return exact.Num().Int64(), nil
		}
	}
	return 0, fmt.Errorf("%q is not a whole number; write plain digits, with no separators or leading zeros", text)
}

func bounded[N integer](field *N, kind string, parse func(string) (int64, error), low, high int64) value {
	return parsed(field, kind, func(text string) (N, error) {
		n, err := parse(text)
		if err == nil && (n < low || n > high) {
			err = fmt.Errorf("%s is out of range; use %d to %d", text, low, high)
		}
		return N(n), err
	})
}

func number[N integer](field *N, low, high int64) value {
	return bounded(field, "number", parseInteger, low, high)
}

// capped reads a count that etcd does not limit, and lowers it to the most that Rung has a use for.
func capped[N integer](read func(*N, int64, int64) value, field *N, most int64) value {
	v := read(field, 0, math.MaxInt64)
	set := v.set
	v.set = func(text string) error {
		err := set(text)
		if _, unsigned := strconv.ParseUint(text, 10, 64); err != nil && unsigned != nil || err == nil && *field <= N(most) {
			return err
		}
		*field = N(most)
		return adjustment{text, strconv.FormatInt(most, 10), "the most that Rung uses"}
	}
	return v
}

func bcryptCost(field *int) value {
	return parsed(field, "number", func(text string) (int, error) {
		cost, err := parseInteger(text)
		if err == nil && cost < int64(bcrypt.MinCost) {
			return bcrypt.DefaultCost, adjustment{text, strconv.Itoa(bcrypt.DefaultCost), fmt.Sprintf("since the least is %d", bcrypt.MinCost)}
		}
		if err == nil && cost > int64(bcrypt.MaxCost) {
			err = fmt.Errorf("%s is out of range; use %d to %d", text, bcrypt.MinCost, bcrypt.MaxCost)
		}
		return int(cost), err
	})
}

func size[N integer](field *N, low, high int64) value {
	return bounded(field, "bytes", parseSize, low, high)
}

var binarySize = regexp.MustCompile(`^([0-9]{1,6}) ?([KMGT])iB?$`)

func parseSize(text string) (int64, error) {
	if match := binarySize.FindStringSubmatch(text); match != nil {
		n, err := strconv.ParseInt(match[1], 10, 64)
		return n << (10 * (1 + strings.Index("KMGT", match[2]))), err
	}
	n, err := parseInteger(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a size; write bytes in plain digits, or a whole number of KiB, MiB, GiB or TiB", text)
	}
	return n, nil
}

var errNoUnit = errors.New("which is too short; write the time with its unit, like 5s")

// parseTime reads a time with units, or a bare number of unit.
func parseTime(text string, unit time.Duration) (time.Duration, error) {
	length, err := time.ParseDuration(text)
	n, notBare := parseInteger(text)
	if notBare == nil {
		if n > math.MaxInt64/int64(unit) {
			return 0, fmt.Errorf("%s is too long a time", text)
		}
		length, err = time.Duration(max(n, -1))*unit, nil
	}
	if err != nil {
		return 0, fmt.Errorf("%q is not a time; write it like 500ms, 5s, 10m or 1h30m", text)
	}
	if length < 0 {
		return 0, fmt.Errorf("%s is negative", text)
	}
	if notBare == nil && length > 0 && length < time.Millisecond {
		return 0, fmt.Errorf("%s means %s, %w", text, length, errNoUnit)
	}
	return length, nil
}

// duration takes bare numbers as nanoseconds, the only form in etcd's files.
func duration(field *time.Duration) value { return counted(field, time.Nanosecond, "time") }

func counted(field *time.Duration, unit time.Duration, kind string) value {
	return parsed(field, kind, func(text string) (time.Duration, error) { return parseTime(text, unit) })
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.ReplaceAll(text, "\n", ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func listOf[S ~[]T, T any](field *S, parse func(string) (T, error)) value {
	v := parsed(field, "list", func(text string) (S, error) {
		var items S
		for _, item := range splitList(text) {
			result, err := parse(item)
			if err != nil {
				return nil, err
			}
			items = append(items, result)
		}
		return items, nil
	})
	v.isList = true
	return v
}

func list(field *[]string) value { return listOf(field, verbatim) }

// tokenSpec checks only the kind of token; the options are the auth package's.
func tokenSpec(field *string) value {
	v := parsed(field, "list", func(text string) (string, error) {
		parts := splitList(text)
		if len(parts) == 0 || (parts[0] != "simple" && parts[0] != "jwt") {
			return "", errors.New("it must start with simple or jwt")
		}
		return strings.Join(parts, ","), nil
	})
	v.isList = true
	return v
}

func packageLevels(field *map[string]slog.Level) value {
	v := parsed(field, "list", func(text string) (map[string]slog.Level, error) {
		levels := map[string]slog.Level{}
		for _, pair := range splitList(text) {
			pkg, name, ok := strings.Cut(pair, "=")
			if !ok {
				return nil, fmt.Errorf("%q is not PACKAGE=LEVEL", pair)
			}
			level, err := logging.ParseLevel(name)
			if err != nil {
				return nil, err
			}
			levels[strings.TrimSpace(pkg)] = level
		}
		return levels, nil
	})
	v.isList = true
	return v
}
