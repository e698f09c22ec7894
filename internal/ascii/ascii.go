// Package ascii classes characters where package unicode would take in too many.
package ascii

// Char is a byte or a rune.
type Char interface{ byte | rune }

// IsDigit reports 0 to 9.
func IsDigit[C Char](c C) bool { return '0' <= c && c <= '9' }

// IsLower reports a to z.
func IsLower[C Char](c C) bool { return 'a' <= c && c <= 'z' }

// IsUpper reports A to Z.
func IsUpper[C Char](c C) bool { return 'A' <= c && c <= 'Z' }

// IsLetter reports a letter of either case.
func IsLetter[C Char](c C) bool { return IsLower(c) || IsUpper(c) }

// IsAlphanumeric reports a letter or a digit.
func IsAlphanumeric[C Char](c C) bool { return IsLetter(c) || IsDigit(c) }
