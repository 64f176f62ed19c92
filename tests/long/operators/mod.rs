//! Other people's controller-runtime operators, built from untouched source, each beside its own native program.

mod comparison;
mod layouts;
mod migration;
mod own_suites;
mod readme;
mod scenarios;
mod upgrade;
