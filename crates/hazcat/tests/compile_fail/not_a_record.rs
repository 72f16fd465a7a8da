use hazcat::Record;

#[derive(Record)]
struct Nameless {
    label: String,
}

#[derive(Record)]
#[record(name = "Track")]
struct WithoutPackage {
    label: String,
}

#[derive(Record)]
#[record(name = "acme_msgs/msg/Choice")]
enum Choice {
    A,
}

#[derive(Record)]
#[record(name = "acme_msgs/msg/Bounded")]
struct Bounded {
    #[record(max_items = 3)]
    label: String,
}

fn view_after_release(message: hazcat::Loan<hazcat::ros::std_msgs::String>) -> usize {
    let text = message.view().unwrap().data();
    drop(message);
    text.len()
}

fn main() {}
