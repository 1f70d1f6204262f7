//! What is around every page.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::{IntoStaticStr, VariantArray};

use super::reply::Page;
use crate::{auth::Caller, types::Tenant};

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
pub enum Section {
    Runs,
    Inbox,
    Board,
    Banks,
    Templates,
    Builder,
    Settings,
}

impl Section {
    /// After `g`.
    fn key(self) -> char {
        match self {
            Self::Runs => 'r',
            Self::Inbox => 'i',
            Self::Board => 'o',
            Self::Banks => 'b',
            Self::Templates => 't',
            Self::Builder => 'n',
            Self::Settings => 's',
        }
    }
}

/// All that a cookie gets by itself. Its script asks for the page again, with the session's key.
pub fn shell() -> Markup {
    document("Loading", false, html! { #shell {} })
}

pub fn document(title: &str, is_live: bool, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Muster" }
                link rel="icon" href="/assets/logo.svg";
                link rel="stylesheet" href="/assets/console.css";
                script type="module" src="/assets/console.js" {}
            }
            body {
                (PreEscaped(include_str!("assets/icons.svg")))
                noscript { p.notice.bad { "The console needs JavaScript." } }
                #page data-live[is_live] { (body) }
                p #offline role="status" hidden { "Reconnecting…" }
            }
        }
    }
}

pub fn body(caller: &Caller, inbox_size: u64, page: &Page) -> Markup {
    html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            a.brand href="/runs" { img src="/assets/logo.svg" alt="" width="18" height="18"; "Muster" }
            nav aria-label="Sections" {
                @for &section in Section::VARIANTS {
                    @let (name, key): (&str, _) = (section.into(), section.key());
                    @let current = (page.section == Some(section)).then_some("page");
                    a href={ "/" (name.to_lowercase()) } aria-current=[current] data-key=(key) title={ "g, then " (key) } {
                        (name)
                        @if section == Section::Inbox && inbox_size > 0 { span.count { (inbox_size) } }
                    }
                }
            }
            form.account method="post" action="/sign-out" {
                span { (caller.principal) @if caller.tenant != Tenant::default() { " · " (caller.tenant) } }
                button.quiet { "Sign out" }
            }
        }
        main #main tabindex="-1" { (page.body) }
    }
}
