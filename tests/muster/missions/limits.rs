use musterd::types::limits;

use super::{ALL_TYPES, FRIENDLY, assert_problems, mission, plan, tool};

/// Each node waits for the one before it, and uses the output of one far behind.
fn chain(length: usize) -> String {
    let link = |n: usize| tool(&format!("n{n}"), &format!("n{}", n - 1), &format!("x: '{{{{nodes.n{}}}}}'", n / 2));
    mission([tool("n0", "", "")].into_iter().chain((1..length).map(link)))
}

#[test]
fn a_chain_at_the_node_limit_loads_and_one_more_node_is_refused() {
    let mut mission = plan::load(&chain(limits::NODES)).unwrap();
    assert_eq!(&*mission.plan.nodes[limits::NODES - 1].id, "n19999");

    let nodes = &mut mission.definition.nodes;
    nodes.get_mut("n0").unwrap().dependencies.push("n19999".into());
    let cycle = plan::compile(&mission.definition).unwrap_err();
    assert!(cycle[0].message.contains("n9 -> (19981 more) -> n19991"), "{cycle:?}");
    mission.definition.nodes.insert("extra".into(), Default::default());
    assert!(plan::compile(&mission.definition).unwrap_err()[0].message.contains("limit of 20000 nodes"));
}

#[test]
fn size_is_limited_before_and_after_aliases() {
    let large = format!("{FRIENDLY}description: {}", "x".repeat(limits::DEFINITION_BYTES));
    assert_problems(&large, &["1: the definition is over the limit of 8 MiB"]);
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let bomb = "x-0: &a0 []\n".to_owned() + &(1..20).map(level).collect::<String>();
    assert_problems(&bomb, &["8: with its aliases, the definition is over the limit of 8 MiB"]);
    assert_problems("a: &a [*a]", &["1: this alias is inside its own anchor"]);
}

#[test]
fn nesting_is_limited_in_yaml_in_json_text_and_in_cel() {
    let nested = |depth| format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth));
    // `context` is the sixth level.
    let context = |depth| FRIENDLY.replace("depth: 3", &format!("depth: {}", nested(depth)));
    assert_eq!(plan(&context(limits::NESTING - 6)).nodes.len(), 2);
    assert_problems(&context(limits::NESTING - 5), &["31: this is nested deeper than the limit of 32"]);
    let aliased = format!("x-a: &a {}\nx-b: [[*a]]", nested(30));
    assert_problems(&aliased, &["2: this is nested deeper than the limit of 32"]);

    for depth in [33, 10_000] {
        let input = format!("x: '{}{}'", "[".repeat(depth), "]".repeat(depth));
        assert_problems(&mission([tool("a", "", &input)]), &["3: node `a`, `x`: this is nested deeper"]);
    }
    for expression in ["(".repeat(4000), "1+".repeat(2000) + "1", "a?b:".repeat(1000) + "c", "a.".repeat(2000) + "a"] {
        let source = ALL_TYPES.replace("size(sources)", &format!("'{expression}'"));
        assert_problems(&source, &["32: node `gather`, `aggregator`: is not valid CEL: this is nested deeper"]);
    }
}

#[test]
fn a_flood_of_problems_is_cut_with_a_mark() {
    let gone: Vec<String> = (0..5000).map(|n| format!("gone{n}")).collect();
    let problems = plan::load(&mission([tool("a", &gone.join(", "), "")])).unwrap_err();
    assert_eq!((problems.len(), problems[1000].message.as_str()), (1001, "stopped after 1000 problems"));
}

#[test]
fn a_plan_knows_how_many_values_it_holds_so_that_a_cache_can_weigh_it() {
    let values = |lists: usize| {
        let params = format!("{{operation: map, items: [{}0], expression: item}}", "[0], ".repeat(lists));
        plan::load(&format!("version: 1\nparams: {{name: m}}\nnodes: [{{id: a, type: transform, params: {params}}}]"))
            .unwrap()
            .plan
            .values
    };
    assert_eq!(values(100) - values(0), 500);
}
