// Package shop holds the test that docs/testing.md shows.
package shop
